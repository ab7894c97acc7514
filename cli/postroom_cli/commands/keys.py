"""`postroom keys`."""

from typing import Annotated

import typer
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import ConflictError, NotFoundError, PostroomError
from postroom_cli.caller import local_caller
from postroom_cli.operator import transact
from postroom_cli.options import AsJson
from postroom_cli.output import print_json, print_table, say
from postroom_core.access.callers import Permission
from postroom_core.access.keys import ApiKey, create_key, list_keys, revoke_key

app = typer.Typer(help="Make and revoke keys for the API and the console.", no_args_is_help=True)


def _permissions(typed: list[str]) -> list[Permission]:
    try:
        return [Permission(word) for text in typed for word in text.replace(",", " ").split()]
    except ValueError:
        raise PostroomError(f"a permission is one of {', '.join(Permission)}") from None


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="The producer or person that will hold it.")],
    permission: Annotated[
        list[str], typer.Option("--permission", "-p", help="view, send, manage or admin; repeat it for several.")
    ],
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a new key. It is shown this once."""
    # `--permission view send` leaves its second word as an argument.
    permissions = _permissions(permission + (more or []))
    created = transact(lambda connection: create_key(connection, local_caller().actor, name, permissions))
    if as_json:
        print_json(created)
    else:
        say(created.key)


@app.command("list")
def list_(as_json: AsJson = False) -> None:
    """List keys, newest first."""
    keys = transact(list_keys)
    if as_json:
        print_json(keys)
        return
    print_table(
        ["id", "name", "begins", "permissions", "created", "last used", "revoked"],
        [(k.id, k.name, k.hint, ",".join(k.permissions), k.created_at, k.last_used_at, k.revoked_at) for k in keys],
        empty="No keys yet.",
    )


@app.command()
def revoke(
    key: Annotated[str, typer.Argument(help="Its id, or its name if no other key in use has that name.")],
    as_json: AsJson = False,
) -> None:
    """Revoke a key. It stops working at once, and its console sessions end."""

    async def revoke_the_one(connection: AsyncConnection) -> ApiKey:
        known = await list_keys(connection)
        ids = [one.id for one in known if one.id == key or (one.name == key and not one.revoked_at)]
        if not ids:
            raise NotFoundError("no key in use has that id or name; see `postroom keys list`")
        if len(ids) > 1:
            raise ConflictError(f"that could mean key {' or '.join(ids)}; give the id")
        return await revoke_key(connection, local_caller().actor, int(ids[0]))

    revoked = transact(revoke_the_one)
    if as_json:
        print_json(revoked)
    else:
        say(f"Revoked key {revoked.id} of {revoked.name}.")
