"""Postroom's client."""
