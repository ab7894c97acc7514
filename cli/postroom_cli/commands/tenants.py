import sys
from typing import Annotated

import typer
from pydantic import ValidationError

from postroom.errors import PostroomError
from postroom.results import Refusal
from postroom_cli.operator import run_operation
from postroom_cli.options import AsJson, Limit
from postroom_cli.output import complain, counted, print_line, print_list, print_record, reasons_text
from postroom_core.admin import tenants
from postroom_core.intake.validation import describe_validation_error, field_path
from postroom_core.tenants.directory import Tenant

app = typer.Typer(help="Add, change and delete tenants. `postroom apply` can add and change them too.")

Name = Annotated[str, typer.Argument(help="The tenant's name.")]


@app.command("list")
def list_tenants(
    prefix: Annotated[str | None, typer.Option(help="Only the names that start with this.")] = None,
    after: Annotated[str | None, typer.Option(help="The last name of the previous page.")] = None,
    limit: Limit = 50,
    as_json: AsJson = False,
) -> None:
    """List tenants by name. The default tenant is not listed."""
    columns = {"name": "name", "brand": "brand", "from": "from_", "provider": "provider"}
    columns |= {"added": "created_at", "being deleted": "deleting"}
    print_list(run_operation(tenants.find, prefix=prefix, after=after, limit=limit), as_json, columns, "No tenants.")


@app.command()
def show(name: Name, as_json: AsJson = False) -> None:
    """Show a tenant's settings."""
    tenant = run_operation(tenants.get, name)
    print_record(tenant, as_json, tenant.model_dump())


@app.command()
def put(
    name: Name,
    brand: Annotated[str | None, typer.Option(help="The brand of its mail.")] = None,
    sender: Annotated[str | None, typer.Option("--from", help="The From of its mail.")] = None,
    provider: Annotated[str | None, typer.Option(help="The provider of its mail.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add a tenant, or replace all its settings. One that is left out becomes the installation's default."""
    try:
        tenant = Tenant.model_validate({"name": name, "brand": brand, "from": sender, "provider": provider})
        saved = run_operation(tenants.put, tenant)
    except ValidationError as invalid:
        problems = (f"{field_path(one['loc'])}: {describe_validation_error(one)}" for one in invalid.errors())
        raise PostroomError("\n".join(problems)) from None
    except Refusal as refusal:
        raise PostroomError(reasons_text(refusal.reasons)) from None
    print_line(saved, as_json, f"Saved the tenant {name}.")
    for warning in saved.warnings:
        complain(f"warning: {warning}")


@app.command()
def delete(
    name: Name,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Erase a tenant and all its data for good. If you interrupt this, a dispatcher finishes it."""
    if not yes and not sys.stdin.isatty():
        raise PostroomError("this erases all of the tenant's data, and cannot be undone; confirm it with --yes")
    if not yes and typer.prompt("This erases all of the tenant's data for good. Type its name", err=True) != name:
        raise PostroomError("that is another name, so nothing was deleted")
    done = run_operation(tenants.delete, name, wait=True)
    keys = f" Revoked {counted(len(done.revoked_keys), 'key')}." if done.revoked_keys else ""
    rest = f"The attachment bucket is unavailable, so a dispatcher will finish deleting {name}."
    print_line(done, as_json, (f"Deleted the tenant {name}." if done.finished else rest) + keys)
    for warning in done.warnings:
        complain(f"warning: {warning}")
    if done.still_named_by:
        complain(f"warning: remove the tenant from {', '.join(done.still_named_by)} too")
    raise typer.Exit(not done.finished)
