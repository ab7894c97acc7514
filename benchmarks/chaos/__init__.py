"""Faults under load, and a count of what became of every mail."""
