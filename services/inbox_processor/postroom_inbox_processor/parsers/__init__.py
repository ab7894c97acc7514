"""A module for each provider: it reads their events into reports."""
