"""Accepts mail over SMTP, and translates each mail into an `email.send` command."""
