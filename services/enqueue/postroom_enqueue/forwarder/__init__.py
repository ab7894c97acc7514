"""Carries commands from a producer's outbox table to Postroom."""
