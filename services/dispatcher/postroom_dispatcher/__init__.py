"""Sends the deliveries that are due on every channel, and runs the background jobs."""
