"""The webhook inbox, and the events that come out of it."""
