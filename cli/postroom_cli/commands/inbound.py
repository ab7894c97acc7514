import typer

from postroom_cli.inbound_parse import parse

app = typer.Typer()
app.command()(parse)


@app.callback()
def _inbound() -> None:
    """Look at received mail: replies, new mail, and bounces that come as mail."""
