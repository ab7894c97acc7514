"""Takes mail as an MX, or over LMTP from a mail server."""
