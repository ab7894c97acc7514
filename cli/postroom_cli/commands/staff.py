from typing import Annotated

import typer

from postroom_cli.operator import run_operation
from postroom_cli.options import AsJson
from postroom_cli.output import Columns, counted, print_list, say
from postroom_core.access.staff.roles import ConsoleRole
from postroom_core.admin import staff
from postroom_core.admin.staff import StaffSession

app = typer.Typer(help="See what staff may do in the console, and who is signed in.")


@app.command()
def roles(as_json: AsJson = False) -> None:
    """List what each group may do."""
    columns: Columns[ConsoleRole] = {"group": "group", "permissions": lambda role: ",".join(role.permissions)}
    columns |= {"tenants": lambda role: ",".join(role.tenants or ["*"])}
    print_list(run_operation(staff.list_roles), as_json, columns, "No roles. Add `console_roles` to the file.")


@app.command()
def sessions(as_json: AsJson = False) -> None:
    """List who is signed in."""
    columns: Columns[StaffSession] = {"name": "name", "subject": "subject"}
    columns |= {"groups": lambda session: ",".join(session.groups), "ends": "expires_at"}
    print_list(run_operation(staff.list_sessions), as_json, columns, "No member of staff is signed in.")


@app.command()
def sign_out(person: Annotated[str, typer.Argument(help="Their name or subject.")]) -> None:
    """End a person's sessions."""
    say(f"Ended {counted(run_operation(staff.sign_out, person), 'session')}.")
