"""Notifications: one command reaches people in the app, by mail, by push and on other channels."""
