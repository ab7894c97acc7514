"""Imports and exports suppressions as CSV files."""
