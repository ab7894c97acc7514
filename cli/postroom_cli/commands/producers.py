"""`postroom producers`"""

import shlex
from typing import Annotated

import typer

from postroom_cli.caller import local_caller
from postroom_cli.operator import operate, transact
from postroom_cli.options import AsJson
from postroom_cli.output import print_json, print_table, say
from postroom_core.access.producer_state import producer_states
from postroom_core.admin import producers as operations

app = typer.Typer(help="See who is sending, and hold a producer's deliveries.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="A key's name or a broker user.")]


@app.command("list")
def list_producers(as_json: AsJson = False) -> None:
    """List the producers that have an entry, a pause, a key or waiting deliveries."""
    states = transact(producer_states)
    if as_json:
        print_json(states)
        return
    columns = {
        "name": "name",
        "paused": "paused",
        "waiting": "waiting",
        "over quota": "over_quota",
        "oldest due": "oldest_due_at",
        "left/minute": "left_this_minute",
        "left/day": "left_today",
    }
    rows = [[getattr(state, field) for field in columns.values()] for state in states]
    print_table(list(columns), rows, "No producer has an entry, a pause, a key or waiting deliveries.")


@app.command()
def pause(name: Name) -> None:
    """Hold a producer's deliveries on every channel, SECURITY mail too. Its commands are still stored."""
    changed = operate(lambda runtime: operations.pause(runtime, local_caller(), name))
    say(f"Paused {name}." if changed else f"{name} was paused already.")
    say(f"Its deliveries, SECURITY mail too, wait until `postroom producers resume {shlex.quote(name)}`.")


@app.command()
def resume(name: Name) -> None:
    """End a pause. Whatever has not been cancelled or has not expired goes out."""
    changed = operate(lambda runtime: operations.resume(runtime, local_caller(), name))
    say(f"Resumed {name}." if changed else f"{name} was not paused.")
