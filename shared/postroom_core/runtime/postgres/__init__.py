"""Reads a PostgreSQL URL and connects as libpq would."""
