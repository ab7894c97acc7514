"""Stores attachments encrypted, in a bucket or in PostgreSQL."""
