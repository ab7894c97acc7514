from datetime import UTC, datetime
from typing import Annotated

import typer

from postroom.errors import ConflictError, NotFoundError, PostroomError
from postroom_cli.operator import run_for_tenant, run_operation
from postroom_cli.options import AsJson, TenantOption
from postroom_cli.output import Columns, print_line, print_list
from postroom_core.access.callers import Permission
from postroom_core.access.keys import ApiKey, read_key_expiry
from postroom_core.admin import keys

app = typer.Typer(help="Make and revoke keys for the API and the console.")


def _permissions(typed: list[str]) -> list[Permission]:
    try:
        return [Permission(word) for text in typed for word in text.replace(",", " ").split()]
    except ValueError:
        raise PostroomError(f"a permission is one of {', '.join(Permission)}") from None


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="The producer or person that will hold it.")],
    permission: Annotated[
        list[str], typer.Option("--permission", "-p", help="send, view, support, manage or admin; may be repeated.")
    ],
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    tenant: Annotated[list[str] | None, typer.Option(help="The tenant that it works for; may be repeated.")] = None,
    expires: Annotated[str | None, typer.Option(help="Such as 90d, 12h, or an ISO 8601 date or time.")] = None,
    as_json: AsJson = False,
) -> None:
    """Create a key and print it. It is shown only once."""
    # `--permission view send` leaves its second word as an argument.
    permissions = _permissions(permission + (more or []))
    expires_at = None if expires is None else read_key_expiry(expires)
    created = run_operation(keys.create, name, permissions, tenant or None, expires_at)
    print_line(created, as_json, created.key)


@app.command("list")
def list_keys(tenant: TenantOption = None, as_json: AsJson = False) -> None:
    """List keys, newest first."""
    columns: Columns[ApiKey] = {"id": "id", "name": "name", "begins": "hint"}
    columns |= {"permissions": lambda key: ",".join(key.permissions)}
    stored = run_for_tenant(tenant, keys.list_all)
    if any(key.tenants for key in stored):
        columns |= {"tenants": lambda key: ",".join(key.tenants or ["*"])}
    columns |= {"created": "created_at", "last used": "last_used_at", "expires": "expires_at", "revoked": "revoked_at"}
    print_list(stored, as_json, columns, "No keys yet.")


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(help="Its id, or its name if no other key in use has that name.")],
    as_json: AsJson = False,
) -> None:
    """Revoke a key. It stops working at once, and its console sessions end."""
    stored, now = run_operation(keys.list_all), datetime.now(UTC)
    ids = [one.id for one in stored if one.id == key or (one.name == key and one.works_at(now))]
    if not ids:
        raise NotFoundError("no key in use has that id or name; see `postroom keys list`")
    if len(ids) > 1:
        raise ConflictError(f"that could mean key {' or '.join(ids)}; give the id")
    revoked = run_operation(keys.revoke, int(ids[0]))
    print_line(revoked, as_json, f"Revoked key {revoked.id} of {revoked.name}.")
