"""The template language: its tags, variables and values."""
