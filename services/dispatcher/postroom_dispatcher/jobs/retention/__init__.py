"""Deletes rows whose retention period has passed."""
