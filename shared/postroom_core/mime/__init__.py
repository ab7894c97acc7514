"""Builds MIME messages, and classifies and scrubs the replies of mail servers."""
