"""Each module is the command of the same name. Its Typer `app` holds the help text that says what it does."""
