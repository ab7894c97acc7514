"""`postroom audit`."""

import json
from typing import Annotated

import typer

from postroom_cli.operator import transact
from postroom_cli.options import AsJson, Before, LongLimit
from postroom_cli.output import print_json, print_table
from postroom_core.access.audit import find_audit_entries

app = typer.Typer()


@app.command()
def audit(
    actor: Annotated[str | None, typer.Option(help="Such as cli:root or key:billing#3.")] = None,
    action: Annotated[str | None, typer.Option(help="Such as message.read_body.")] = None,
    target: Annotated[str | None, typer.Option(help="A message's id, a template's name and so on.")] = None,
    before: Before = None,
    limit: LongLimit = 50,
    as_json: AsJson = False,
) -> None:
    """List who changed something or read a body, newest first."""
    entries = transact(
        lambda connection: find_audit_entries(
            connection, actor=actor, action=action, target=target, before=before, limit=limit
        )
    )
    if as_json:
        print_json(entries)
        return
    print_table(
        ["id", "time", "actor", "action", "target", "detail"],
        [
            (e.id, e.created_at, e.actor, e.action, e.target, json.dumps(e.detail) if e.detail else None)
            for e in entries
        ],
    )
