"""The dispatcher's background work: everything that it does apart from sending."""
