"""Local stand-ins for the vendors' sending APIs. They enforce the published rules; no real account was used."""
