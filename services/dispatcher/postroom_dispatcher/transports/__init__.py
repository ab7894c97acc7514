"""One file per kind of mail provider."""
