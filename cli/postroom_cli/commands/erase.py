import sys
from typing import Annotated

import typer

from postroom.addresses import AddressError, parse_mailbox
from postroom.errors import PostroomError
from postroom_cli.operator import run_operation
from postroom_cli.options import AsJson
from postroom_cli.output import complain, print_record
from postroom_core.admin.erasure.erase import MAX_ADDRESSES, erase

app = typer.Typer()


def _parsed(typed: list[str]) -> list[str]:
    if len(typed) > MAX_ADDRESSES:
        raise PostroomError(f"erase at most {MAX_ADDRESSES} addresses at a time")
    addresses = []
    for number, text in enumerate(typed, 1):
        try:
            addresses.append(parse_mailbox(text.strip().removeprefix("mailto:")).address)
        except AddressError as error:
            raise PostroomError(f"nothing was erased: address {number} {error}") from None
    return addresses


def _first_few(names: list[str]) -> str:
    return ", ".join(names[:10]) + (", …" if len(names) > 10 else "")


@app.command("erase")
def erase_command(
    address: Annotated[list[str], typer.Argument(help="One or more addresses. Several take no longer than one.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first, even at a terminal.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete a person's mail, notifications and other data for good. Their suppressions stay in force."""
    addresses = _parsed(address)
    if not yes and sys.stdin.isatty():
        typer.confirm(f"Erase {', '.join(addresses)}? This cannot be undone.", abort=True, err=True)
    erased = run_operation(erase, addresses)
    counts = {
        "Messages deleted": erased.messages,
        "Shared messages that they were taken out of": erased.shared_messages,
        "Bodies of other mail that named them": erased.other_bodies,
        "Others' notifications that named them": erased.notifications,
        "Webhook payloads that named them": erased.inbox_payloads,
        "Notification users deleted": erased.users,
        "Refusals deleted": erased.refusals,
        "Parked commands deleted": erased.parked_commands,
        "Parked commands that they were taken out of": erased.shared_parked_commands,
        "Subjects, keys and notes blanked": erased.labels,
        "Suppressions kept, under a hash": erased.suppressions_kept,
    }
    print_record(erased, as_json, counts)
    if erased.still_to_send:
        ids = _first_few(erased.still_to_send)
        complain(f"warning: mail that has yet to go to others keeps its body for as long as SECURITY mail does: {ids}")
    if erased.unfinished:
        names = _first_few(erased.unfinished)
        complain(f"warning: others' work needs the address until it has ended, so erase again after: {names}")
    if erased.configuration:
        complain(f"warning: the configuration still names the address, in: {', '.join(erased.configuration)}")
