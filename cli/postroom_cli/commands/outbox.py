"""The `postroom outbox` commands. They work on a producer's own database, so they bypass the admin layer."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Annotated, TypeVar

import typer
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import PostroomError
from postroom_cli.operator import run_with_runtime
from postroom_cli.options import AsJson, Ids, Limit
from postroom_cli.output import print_list, print_record, reasons_text, say
from postroom_core.runtime.database import Database, is_outage
from postroom_core.runtime.postgres.connection import CannotConnectError
from postroom_core.runtime.resources import Runtime
from postroom_enqueue.forwarder import table
from postroom_enqueue.forwarder.table import OutboxSettings, setup_problem

T = TypeVar("T")

app = typer.Typer(help="Manage a producer's outbox table, at POSTROOM_OUTBOX_DATABASE_URL.")

All = Annotated[bool, typer.Option("--all", help="Every refused row.")]


@asynccontextmanager
async def outbox_transaction(runtime: Runtime) -> AsyncIterator[tuple[Database, AsyncConnection]]:
    """Its errors name POSTROOM_OUTBOX_DATABASE_URL, so that nobody looks for the fault in Postroom's own database."""
    database = Database(runtime.settings(OutboxSettings).outbox_database_url)
    try:
        async with database.transaction() as connection:
            yield database, connection
    except CannotConnectError as error:
        raise PostroomError(f"POSTROOM_OUTBOX_DATABASE_URL: {error}") from None
    except Exception as error:
        if problem := setup_problem(error):
            raise PostroomError(problem) from None
        if is_outage(error):
            problem = f"cannot reach PostgreSQL at POSTROOM_OUTBOX_DATABASE_URL ({type(error).__name__})"
            raise PostroomError(problem) from None
        raise
    finally:
        await database.close()


def _in_outbox(work: Callable[[AsyncConnection], Awaitable[T]]) -> T:
    async def run(runtime: Runtime) -> T:
        async with outbox_transaction(runtime) as (_, connection):
            return await work(connection)

    return run_with_runtime(run)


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
    rounded = {"oldest_waiting_seconds": round(backlog.oldest_waiting_seconds)}
    print_record(backlog, as_json, dict(backlog) | rounded)


@app.command()
def refused(limit: Limit = 50, as_json: AsJson = False) -> None:
    """List refused rows with their reasons, newest first."""
    found = _in_outbox(lambda connection: table.find_refused(connection, limit))
    columns = {"id": "id", "refused": "refused_at", "routing key": "routing_key"}
    print_list(found, as_json, {**columns, "reasons": lambda row: reasons_text(row.reasons)}, "Nothing was refused.")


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
