"""`postroom users`"""

from typing import Annotated

import typer
from pydantic import ValidationError

from postroom.errors import PostroomError
from postroom_cli.caller import local_caller
from postroom_cli.operator import operate, transact
from postroom_cli.options import AsJson
from postroom_cli.output import print_fields, print_json, print_table, say
from postroom_core.admin import notifications as operations
from postroom_core.intake.validation import describe_validation_error, field_path
from postroom_core.notifications.directory import get_user
from postroom_core.notifications.ownership import Transfer, count_by_owner

app = typer.Typer(help="See which producer owns the users of notifications, and move them.", no_args_is_help=True)

_NOBODY = "(none yet)"


@app.command()
def show(user_id: str, as_json: AsJson = False) -> None:
    """Show a user's owner and details."""
    user = transact(lambda connection: get_user(connection, user_id))
    if as_json:
        print_json(user)
        return
    addresses = ", ".join(f"{channel}: {address}" for channel, address in user.addresses.items())
    plain = {"owner": user.owner or _NOBODY, "roles": ", ".join(user.roles) or None, "addresses": addresses or None}
    print_fields(dict(user) | plain)


@app.command()
def owners(as_json: AsJson = False) -> None:
    """Count the users of each producer."""
    counts = transact(count_by_owner)
    if as_json:
        print_json(counts)
        return
    print_table(["owner", "users"], [(one.owner or _NOBODY, one.users) for one in counts], "No users.")


@app.command()
def transfer(
    to: Annotated[str, typer.Option(help="The new owner: a key's name or a broker user.")],
    user: Annotated[str | None, typer.Option(help="Move this user.")] = None,
    owner: Annotated[str | None, typer.Option(help="Move every user of this producer.")] = None,
    unowned: Annotated[bool, typer.Option("--unowned", help="Move every user without an owner.")] = False,
) -> None:
    """Give users to another producer."""
    try:
        wanted = Transfer(to=to, user_id=user, owner=owner, unowned=unowned)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise PostroomError(
            f"{field_path(error['loc']) or 'the transfer'} {describe_validation_error(error)}"
        ) from None
    moved = operate(lambda runtime: operations.transfer_users(runtime, local_caller(), wanted))
    say(f"Users given to {to}: {moved:,}.")
