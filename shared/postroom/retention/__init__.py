"""Deleting what is no longer needed, erasing people, and moving stored content to the newest key."""
