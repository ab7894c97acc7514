"""`postroom parked`"""

import typer

from postroom_cli.caller import local_caller
from postroom_cli.operator import operate, transact
from postroom_cli.options import AsJson, Before, Id, Limit
from postroom_cli.output import print_json, print_result, print_table, say
from postroom_core.admin.parked import discard as discard_command
from postroom_core.admin.parked import replay as replay_command
from postroom_core.email.lookup import parse_id
from postroom_core.intake.parked import find_parked

app = typer.Typer(help="Commands that crashed intake, kept until they are replayed.", no_args_is_help=True)


@app.command("list")
def list_parked(before: Before = None, limit: Limit = 50, as_json: AsJson = False) -> None:
    """List parked commands, newest first."""
    found = transact(lambda connection: find_parked(connection, before=before, limit=limit))
    if as_json:
        print_json(found)
        return
    rows = [(one.id, one.created_at, one.kind, one.producer, one.idempotency_key, one.error) for one in found]
    print_table(["id", "parked", "kind", "producer", "key", "error"], rows, "Nothing is parked.")


@app.command()
def replay(id: Id, as_json: AsJson = False) -> None:
    """Take a parked command in again. If it still crashes, it stays parked."""
    print_result(operate(lambda runtime: replay_command(runtime, local_caller(), parse_id(id))), as_json)


@app.command()
def discard(id: Id) -> None:
    """Delete a parked command for good."""
    operate(lambda runtime: discard_command(runtime, local_caller(), parse_id(id)))
    say(f"Discarded parked command {id}.")
