"""`postroom outbox`"""

from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

import typer
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import PostroomError
from postroom_cli.operator import operate
from postroom_cli.options import AsJson, Limit
from postroom_cli.outbox_database import outbox_transaction
from postroom_cli.output import print_fields, print_json, print_table, reason_text, say
from postroom_core.runtime.resources import Runtime
from postroom_enqueue.forwarder import table

T = TypeVar("T")

app = typer.Typer(help="A producer's outbox table, at POSTROOM_OUTBOX_DATABASE_URL.", no_args_is_help=True)

Ids = Annotated[list[int] | None, typer.Argument(metavar="ID...", min=1, max=2**63 - 1)]
All = Annotated[bool, typer.Option("--all", help="Every refused row.")]


def _in_outbox(work: Callable[[AsyncConnection], Awaitable[T]]) -> T:
    async def run(runtime: Runtime) -> T:
        async with outbox_transaction(runtime) as (_, connection):
            return await work(connection)

    return operate(run)


def _chosen(ids: list[int] | None, every: bool) -> list[int] | None:
    if bool(ids) == every:
        raise PostroomError("give either the ids of refused rows or --all")
    return ids or None


@app.command()
def sql() -> None:
    """Print the SQL that creates the table."""
    print(table.definition(), end="")


@app.command()
def status(as_json: AsJson = False) -> None:
    """Count the rows that wait and those that were refused."""
    backlog = _in_outbox(table.measure)
    if as_json:
        print_json(backlog)
    else:
        print_fields(backlog.model_dump() | {"oldest_waiting_seconds": round(backlog.oldest_waiting_seconds)})


@app.command()
def refused(limit: Limit = 50, as_json: AsJson = False) -> None:
    """List refused rows with their reasons, newest first."""
    found = _in_outbox(lambda connection: table.find_refused(connection, limit))
    if as_json:
        print_json(found)
        return
    rows = [(row.id, row.refused_at, row.routing_key, "; ".join(map(reason_text, row.reasons))) for row in found]
    print_table(["id", "refused", "routing key", "reasons"], rows, "Nothing was refused.")


@app.command()
def retry(ids: Ids = None, every: All = False) -> None:
    """Send refused rows again, once the cause is fixed."""
    chosen = _chosen(ids, every)
    say(f"Rows waiting again: {_in_outbox(lambda connection: table.retry_refused(connection, chosen))}.")


@app.command()
def discard(ids: Ids = None, every: All = False) -> None:
    """Delete refused rows for good."""
    chosen = _chosen(ids, every)
    say(f"Rows discarded: {_in_outbox(lambda connection: table.discard_refused(connection, chosen))}.")
