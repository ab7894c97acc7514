"""Attachments at rest: encrypted, in a bucket or in PostgreSQL."""
