"""Turns the entries of the webhook inbox into events, statuses and suppressions."""
