"""Turns a notification into each user's deliveries."""
