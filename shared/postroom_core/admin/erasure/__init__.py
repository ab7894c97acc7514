"""Erases a person by their address."""
