"""Reads received mail. A report becomes events, and any other mail is routed, held for an operator or rejected."""
