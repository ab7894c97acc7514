"""Callers, their keys and permissions, the limits of producers, and the audit log."""
