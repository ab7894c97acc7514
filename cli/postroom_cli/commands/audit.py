import json
from typing import Annotated

import typer

from postroom_cli.operator import run_operation
from postroom_cli.options import AsJson, Before, LongLimit
from postroom_cli.output import Columns, print_list
from postroom_core.admin import audit_log
from postroom_core.admin.audit_log import AuditEntry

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
    entries = run_operation(audit_log.find, actor=actor, action=action, target=target, before=before, limit=limit)
    columns: Columns[AuditEntry] = {"id": "id", "time": "created_at", "actor": "actor", "action": "action"}
    columns |= {"target": "target", "detail": lambda entry: json.dumps(entry.detail) if entry.detail else None}
    print_list(entries, as_json, columns)
