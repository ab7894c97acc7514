import typer

app = typer.Typer()


@app.callback()
def _inbound() -> None:
    """Look at received mail: replies, new mail, and bounces that come as mail."""
