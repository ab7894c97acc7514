"""Turns stored webhook posts into events and suppressions."""
