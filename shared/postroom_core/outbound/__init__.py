"""Calls to other servers: the HTTP clients, OAuth tokens, the guard against private addresses, and failures."""
