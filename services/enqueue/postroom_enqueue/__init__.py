"""Receives commands from the broker, SMTP and outbox tables, and announces due deliveries to the dispatchers."""
