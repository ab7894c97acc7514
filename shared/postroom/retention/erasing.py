"""Erases people by their addresses. It is many short transactions, each of which can be repeated."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from pydantic import BaseModel
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.access.audit import audit
from postroom.attachments.store import AttachmentStore
from postroom.email.addresses import address_key, mask_address
from postroom.errors import ConflictError
from postroom.notifications.retention import erase_person, erase_users
from postroom.retention.deleting import delete_payloads
from postroom.retention.erased_mail import MailEraser
from postroom.retention.mentions import Mentions, spellings
from postroom.retention.searching import (
    SHARED_BY_ALL_MAIL,
    blank_labels,
    bodies_naming,
    configuration_naming,
    payloads_naming,
)
from postroom.service.loops import outlast_outage
from postroom.service.runtime import Runtime
from postroom.suppressions.blocklist import Blocklist

MAX_ADDRESSES = 100
_BATCH_SIZE = 100
# Long enough to repeat a transaction that lost a deadlock to a service.
_PATIENCE_SECONDS = 10

_UNFINISHED = text("SELECT id FROM delivery WHERE id = ANY (:ids) AND finished_at IS NULL ORDER BY id")
_USERS_BY_ID = text("SELECT user_id FROM notification_user WHERE lower(user_id) = ANY (:spellings)")
_DELETE_REFUSALS = text("DELETE FROM command_refusal WHERE address_keys @> ARRAY[CAST(:key AS text)]")
_DELETE_PARKED = text("DELETE FROM parked_command WHERE address_keys @> ARRAY[CAST(:key AS text)]")


class Erased(BaseModel, frozen=True):
    messages: int = 0
    """To them alone: deleted."""
    shared_messages: int = 0
    """To others too: they were taken out, and the body deleted."""
    other_bodies: int = 0
    """Of mail to others that named them."""
    inbox_payloads: int = 0
    users: int = 0
    refusals: int = 0
    parked_commands: int = 0
    labels: int = 0
    """Subjects, keys and notes in which the address was blanked."""
    suppressions_kept: int = 0
    still_to_send: list[str]
    """The ids of mail to others that keeps its body until it has gone out."""
    configuration: list[str]
    """The tables of configuration that still name one of the addresses."""


async def erase(runtime: Runtime, actor: str, addresses: Sequence[str]) -> Erased:
    """`addresses` have passed `parse_mailbox`."""
    blocklist, attachments = Blocklist(runtime), AttachmentStore(runtime)
    by_key = {address_key(address): address for address in addresses}
    naming = {address: await configuration_naming(runtime, Mentions([address])) for address in by_key.values()}
    # Searching for an address that stands in everybody's mail would delete every body.
    personal = [address for address, tables in naming.items() if set(tables).isdisjoint(SHARED_BY_ALL_MAIL)]
    mentions = Mentions(personal)
    payloads = await payloads_naming(runtime, mentions) if personal else []
    await _require_processed(runtime, payloads)
    counts = Counter(inbox_payloads=len(payloads))
    mail = MailEraser(runtime, attachments, by_key)
    try:
        # Before their mail, since a notification to them would make more.
        for address in by_key.values():
            await _transact(runtime, partial(_erase_records, actor, address, blocklist, counts))
        async with runtime.database.autocommit() as connection:
            addressed = await mail.addressed(connection)
        await _in_batches(runtime, mail.erase_addressed, addressed)
        await _in_batches(runtime, delete_payloads, payloads)
        if personal:
            await _in_batches(runtime, mail.erase_bodies, await bodies_naming(runtime, mentions))
            counts["labels"] = await blank_labels(runtime, personal)
        while await attachments.sweep():
            pass
    finally:
        await attachments.close()
    return Erased(
        **(counts + mail.counts),
        still_to_send=[str(id) for id in sorted(mail.still_to_send)],
        configuration=sorted({table for tables in naming.values() for table in tables}),
    )


async def _require_processed(runtime: Runtime, inbox_ids: Sequence[int]) -> None:
    """One of them may be the very opt-out that must outlive the erasure."""
    async with runtime.database.autocommit() as connection:
        pending = (await connection.scalars(_UNFINISHED, {"ids": inbox_ids})).all()
    if pending:
        raise ConflictError(
            f"nothing was erased: inbox entry {pending[0]} names the address and has yet to be processed; "
            "try again once `postroom inbox list --status PENDING` no longer shows it"
        )


async def _erase_records(
    actor: str, address: str, blocklist: Blocklist, counts: Counter[str], connection: AsyncConnection
) -> None:
    key = {"key": address_key(address)}
    # Many systems use the address as the user id.
    named = (await connection.scalars(_USERS_BY_ID, {"spellings": list(spellings(address))})).all()
    done = {
        "users": await erase_users(connection, named) + await erase_person(connection, address),
        "refusals": (await connection.execute(_DELETE_REFUSALS, key)).rowcount,
        "parked_commands": (await connection.execute(_DELETE_PARKED, key)).rowcount,
        "suppressions_kept": await blocklist.erase(connection, address),
    }
    await audit(connection, actor, "person.erase", mask_address(address), done)
    counts.update(done)


async def _transact(runtime: Runtime, work: Callable[[AsyncConnection], Awaitable[None]]) -> None:
    async def attempt() -> None:
        async with runtime.database.transaction() as connection:
            await work(connection)

    await outlast_outage(attempt, give_up=lambda waited: waited > _PATIENCE_SECONDS)


async def _in_batches(
    runtime: Runtime, work: Callable[[AsyncConnection, Sequence[int]], Awaitable[None]], ids: Sequence[int]
) -> None:
    async def on(batch: Sequence[int], connection: AsyncConnection) -> None:
        await work(connection, batch)

    for start in range(0, len(ids), _BATCH_SIZE):
        await _transact(runtime, partial(on, ids[start : start + _BATCH_SIZE]))
