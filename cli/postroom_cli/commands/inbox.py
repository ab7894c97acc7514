"""`postroom inbox`"""

from typing import Annotated

import typer

from postroom.errors import PostroomError
from postroom_cli.caller import local_caller
from postroom_cli.operator import operate, transact
from postroom_cli.options import AsJson, Before, Id, Limit
from postroom_cli.output import print_fields, print_json, print_table, say
from postroom_core.admin import webhook_inbox as operations
from postroom_core.email.lookup import parse_id
from postroom_core.inbound import webhook_inbox
from postroom_core.inbound.webhook_inbox import InboxStatus

app = typer.Typer(help="The webhook inbox: what providers and unsubscribe links have posted.", no_args_is_help=True)


@app.command("list")
def list_entries(
    status: Annotated[InboxStatus | None, typer.Option(case_sensitive=False)] = None,
    provider: str | None = None,
    before: Before = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List entries, newest first."""
    found = transact(
        lambda connection: webhook_inbox.find_entries(
            connection, status=status, provider=provider, before=before, limit=limit
        )
    )
    if as_json:
        print_json(found)
        return
    rows = [(e.id, e.received_at, e.status, e.kind, e.provider, e.applied, e.error or e.note) for e in found]
    print_table(["id", "received", "status", "kind", "provider", "applied", "note"], rows, "No inbox entries.")


@app.command()
def show(id: Id, as_json: AsJson = False) -> None:
    """Show what became of an entry."""
    entry = transact(lambda connection: webhook_inbox.get_entry(connection, parse_id(id)))
    if as_json:
        print_json(entry)
    else:
        print_fields(dict(entry))


@app.command()
def payload(id: Id) -> None:
    """Print what was posted. It holds addresses, and often the subject."""
    posted = operate(lambda runtime: operations.read_payload(runtime, local_caller(), parse_id(id)))
    for line in posted.decode(errors="replace").split("\n"):
        say(line)


@app.command()
def reprocess(
    id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Every entry that has failed.")] = False,
) -> None:
    """Read an entry again. Events that were applied before are not applied twice."""
    if failed == (id is not None):
        raise PostroomError("name an entry by id, or give --failed")
    if id is None:
        pending = operate(lambda runtime: operations.reprocess_failed(runtime, local_caller()))
        say(f"Entries pending again: {len(pending)}.")
    else:
        operate(lambda runtime: operations.reprocess(runtime, local_caller(), parse_id(id)))
        say(f"Entry {id} is pending again.")


@app.command()
def discard(id: Id) -> None:
    """Delete a failed entry for good. Until then it is kept, as it may hold an opt-out."""
    operate(lambda runtime: operations.discard(runtime, local_caller(), parse_id(id)))
    say(f"Discarded entry {id}.")
