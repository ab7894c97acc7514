"""Erases people by their addresses. An erasure is many short transactions, and each of them can be repeated."""

import asyncio
import time
from collections.abc import Sequence

from pydantic import BaseModel
from sqlalchemy import text

from postroom.addresses import address_key
from postroom.errors import ConflictError
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.erasure import declared_rules
from postroom_core.admin.erasure.mail import blank_subjects, erase_mail, sweep_files
from postroom_core.admin.erasure.mentions import Mentions
from postroom_core.admin.erasure.parked_commands import erase_parked_commands
from postroom_core.admin.erasure.state import Erasure
from postroom_core.admin.operation import requires
from postroom_core.runtime.resources import Runtime
from postroom_core.storage.deletion import delete_payloads
from postroom_core.storage.tables import NOTIFICATION_COMMANDS, PAYLOADS

MAX_ADDRESSES = 100
FAN_OUT_PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.1

_UNPROCESSED = text("SELECT id FROM delivery WHERE id = ANY (:ids) AND state <> 'SENT' ORDER BY id")
_RUNNING = text("SELECT id FROM delivery WHERE id = ANY (:ids) AND state = 'SENDING'")


class Erased(BaseModel, frozen=True):
    messages: int = 0
    """These were to the person alone, and were deleted."""
    shared_messages: int = 0
    """These were also to others. The person was taken out, and the body was deleted."""
    other_bodies: int = 0
    """Bodies of others' mail that named the person. They were deleted, or blanked if they name a provider or brand."""
    notifications: int = 0
    """Others' notifications, pushes, inbox items and digest items in which the address was blanked."""
    inbox_payloads: int = 0
    users: int = 0
    refusals: int = 0
    parked_commands: int = 0
    """These held nothing for anybody else, and were deleted."""
    shared_parked_commands: int = 0
    """These were also for others. The person was taken out, and the address was blanked."""
    labels: int = 0
    """Subjects, keys and notes in which the address was blanked."""
    suppressions_kept: int = 0
    still_to_send: list[str]
    """The ids of mail to others that keeps its body until it has gone out."""
    unfinished: list[str]
    """Others' work that needs the address until it has ended, such as `message 12`. Erasing again then removes it."""
    configuration: list[str]
    """The configuration tables that still hold one of the addresses."""


@requires(Permission.ADMIN, to="erase a person")
async def erase(runtime: Runtime, caller: Caller, addresses: Sequence[str]) -> Erased:
    """The addresses must have passed `parse_mailbox`."""
    addresses = list({address_key(address): address for address in addresses}.values())
    configured_in = await declared_rules.find_in_configuration(runtime.database, addresses)
    erasure = Erasure(runtime, caller.actor, configured_in)
    for step in STEPS:
        await step(erasure)
    return Erased(
        **erasure.counts,
        still_to_send=[str(id) for id in sorted(erasure.still_to_send)],
        unfinished=erasure.unfinished,
        configuration=sorted({table for tables in configured_in.values() for table in tables}),
    )


async def _find_payloads(erasure: Erasure, mentions: Mentions) -> tuple[list[int], list[int]]:
    """Returns the ids of the inbox entries that name an address, and of those among them that are unprocessed."""
    payloads = erasure.decrypted(PAYLOADS)
    ids = [row.id async for row, plain in payloads if mentions.found_in(plain.decode(errors="replace"))]
    async with erasure.database.autocommit() as connection:
        return ids, list(await connection.scalars(_UNPROCESSED, {"ids": ids}))


async def require_processed_inbox(erasure: Erasure) -> None:
    """An unprocessed entry may be the person's opt-out, which must outlive the erasure, or hold somebody else's."""
    if erasure.personal:
        erasure.payload_ids, unprocessed = await _find_payloads(erasure, erasure.personal_mentions)
        if unprocessed:
            raise ConflictError(
                f"nothing was erased: inbox entry {unprocessed[0]} names the address and has not been processed; "
                "wait if it is PENDING, or reprocess or discard it if it has FAILED, and try again"
            )


async def erase_payloads(erasure: Erasure) -> None:
    """Deletes the payloads that name a person, and blanks a provider's own address in the others."""
    await erasure.in_batches(delete_payloads, erasure.payload_ids)
    erasure.counts["inbox_payloads"] = len(erasure.payload_ids)
    if erasure.senders:
        mentions = Mentions(erasure.senders)
        _, unprocessed = await _find_payloads(erasure, mentions)
        erasure.report_unfinished("inbox entry", unprocessed)

        def blanked(payload: bytes) -> bytes:
            return str(mentions.blanked(payload.decode(errors="surrogateescape"))).encode(errors="surrogateescape")

        erasure.counts["inbox_payloads"] += len(await erasure.rewrite(PAYLOADS, blanked, skip=set(unprocessed)))


async def blank_waiting_notifications(erasure: Erasure) -> None:
    """A running fan-out still writes the text that it loaded before, so this waits a while for those to end."""
    ids = await erasure.rewrite(NOTIFICATION_COMMANDS, erasure.blanker.blanked_json)
    erasure.counts["notifications"] += len(ids)
    deadline = time.monotonic() + FAN_OUT_PATIENCE_SECONDS
    while True:
        async with erasure.database.autocommit() as connection:
            ids = list(await connection.scalars(_RUNNING, {"ids": ids}))
        if not ids or time.monotonic() > deadline:
            return erasure.report_unfinished("notification", ids)
        await asyncio.sleep(_POLL_SECONDS)


STEPS = (
    require_processed_inbox,
    # Parked commands name users by id, so they are erased while the users can still be found.
    erase_parked_commands,
    # The next steps follow a text from a notification to its mail, so that none moves into a table that is done.
    declared_rules.erase_by_address,
    blank_waiting_notifications,
    declared_rules.blank_encrypted_columns,
    erase_mail,
    erase_payloads,
    declared_rules.blank_columns,
    # An earlier release's subject may be encrypted at any moment, so the encrypted ones are blanked second.
    blank_subjects,
    sweep_files,
)
