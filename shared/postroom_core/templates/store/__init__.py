"""Reads and writes templates, brands and tables in the database."""
