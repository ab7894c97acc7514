"""`postroom migrate`"""

import typer

from postroom_cli import migration
from postroom_cli.operator import operate
from postroom_cli.output import say

app = typer.Typer()


@app.command()
def migrate() -> None:
    """Bring the schema up to date and declare the broker's exchanges and queues. Safe to run at any time."""
    revisions = operate(migration.migrate)
    say(f"Ran migrations {', '.join(revisions)}." if revisions else "The schema is up to date.")
    say("The exchanges and queues are declared.")
