"""SMTP submission: each mail is taken apart into an `email.send` command."""
