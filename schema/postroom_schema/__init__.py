"""Postroom's tables and their migrations."""
