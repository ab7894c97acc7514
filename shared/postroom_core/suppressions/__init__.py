"""Who must not be written to, and how recipients opt out."""
