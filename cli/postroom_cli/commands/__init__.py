"""Each module is one command, and has a Typer `app`."""
