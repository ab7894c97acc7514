"""Erases people by their addresses. It is many short transactions, each of which can be repeated."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial

from pydantic import BaseModel
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import ConflictError
from postroom_core.access.audit import audit
from postroom_core.admin.erasure.mail import MailEraser
from postroom_core.admin.erasure.notifications import blank_notifications
from postroom_core.admin.erasure.parked_commands import ParkedEraser
from postroom_core.admin.erasure.search import (
    Labels,
    bodies_naming,
    configuration_naming,
    payloads_naming,
    rewrite_sealed,
)
from postroom_core.attachments.store import AttachmentStore
from postroom_core.notifications.directory import users_with_address
from postroom_core.notifications.retention import erase_users
from postroom_core.runtime.addresses import address_key, mask_address
from postroom_core.runtime.loops import transact_with_retry
from postroom_core.runtime.resources import Runtime
from postroom_core.storage.deletion import delete_payloads
from postroom_core.storage.mentions import Mentions, spellings
from postroom_core.storage.sealed import PAYLOADS
from postroom_core.suppressions.blocklist import Blocklist
from postroom_schema.tables.email import email_message, email_provider
from postroom_schema.tables.notifications import notification
from postroom_schema.tables.templates import brand

MAX_ADDRESSES = 100
_BATCH_SIZE = 100

_UNPROCESSED = text("SELECT id FROM delivery WHERE id = ANY (:ids) AND state <> 'SENT' ORDER BY id")
_USERS_BY_ID = text("SELECT user_id FROM notification_user WHERE lower(user_id) = ANY (:spellings)")
_DELETE_REFUSALS = text("DELETE FROM command_refusal WHERE address_keys @> ARRAY[CAST(:key AS text)]")
_PARKED = text("SELECT id FROM parked_command ORDER BY id")


class Erased(BaseModel, frozen=True):
    messages: int = 0
    """To them alone: deleted."""
    shared_messages: int = 0
    """To others too: they were taken out, and the body deleted."""
    other_bodies: int = 0
    """Of mail to others that named them: deleted, or blanked if a provider or a brand names the address."""
    notifications: int = 0
    """Others' notifications, pushes, inbox items and digest items in which the address was blanked."""
    inbox_payloads: int = 0
    users: int = 0
    refusals: int = 0
    parked_commands: int = 0
    """With nothing in them for anybody else: deleted."""
    shared_parked_commands: int = 0
    """For others too: they were taken out, and the address blanked."""
    labels: int = 0
    """Subjects, keys and notes in which the address was blanked."""
    suppressions_kept: int = 0
    still_to_send: list[str]
    """The ids of mail to others that keeps its body until it has gone out."""
    unfinished: list[str]
    """Others' work that needs the address until it has ended, such as `message 12`. Erasing again then removes it."""
    configuration: list[str]
    """The tables of configuration that still name one of the addresses."""


async def erase(runtime: Runtime, actor: str, addresses: Sequence[str]) -> Erased:
    """`addresses` have passed `parse_mailbox`."""
    addresses = list({address_key(address): address for address in addresses}.values())
    naming = await configuration_naming(runtime, addresses)
    erasure = _Erasure(runtime, actor, naming)
    try:
        await erasure.run()
    finally:
        await erasure.attachments.close()
    return Erased(
        **(erasure.counts + erasure.mail.counts),
        still_to_send=[str(id) for id in sorted(erasure.mail.still_to_send)],
        unfinished=erasure.unfinished,
        configuration=sorted({table for tables in naming.values() for table in tables}),
    )


class _Erasure:
    def __init__(self, runtime: Runtime, actor: str, naming: Mapping[str, Sequence[str]]) -> None:
        """`naming` gives each address with the tables of configuration that hold it."""
        self._runtime = runtime
        self._actor = actor
        self._addresses = list(naming)
        # A provider's address stands in every mail and report, and a brand's in every mail. There it is blanked,
        # since deleting what names it would leave nothing.
        self._senders = [address for address in naming if email_provider.name in naming[address]]
        self._in_all_mail = [address for address in naming if address in self._senders or brand.name in naming[address]]
        self.attachments = AttachmentStore(runtime)
        self.mail = MailEraser(runtime, self.attachments, [address_key(address) for address in naming])
        self.counts: Counter[str] = Counter()
        self.unfinished: list[str] = []

    async def run(self) -> None:
        runtime = self._runtime
        personal = [address for address in self._addresses if address not in self._senders]
        payloads = await payloads_naming(runtime, Mentions(personal)) if personal else []
        await self._require_processed(payloads)
        # Parked commands name users by id, so they come while the users are still there.
        await self._erase_parked()
        # Users and notifications come before mail, since they would make more.
        for address in self._addresses:
            await transact_with_retry(runtime.database, partial(self._erase_records, address))
        self.counts["notifications"], under_way = await blank_notifications(runtime, self._addresses)
        self._leave("notification", under_way)
        await self._erase_mail()
        await _in_batches(runtime, delete_payloads, payloads)
        self.counts["inbox_payloads"] = len(payloads) + await self._blank_payloads()
        await self._blank_labels()
        while await self.attachments.sweep():
            pass

    def _leave(self, kind: str, ids: Iterable[int]) -> None:
        self.unfinished += [name for id in sorted(ids) if (name := f"{kind} {id}") not in self.unfinished]

    async def _unprocessed(self, inbox_ids: Sequence[int]) -> Sequence[int]:
        async with self._runtime.database.autocommit() as connection:
            return (await connection.scalars(_UNPROCESSED, {"ids": inbox_ids})).all()

    async def _require_processed(self, inbox_ids: Sequence[int]) -> None:
        """One of them may be the very opt-out that must outlive the erasure, or hold somebody else's."""
        if unprocessed := await self._unprocessed(inbox_ids):
            raise ConflictError(
                f"nothing was erased: inbox entry {unprocessed[0]} names the address and has not been processed; "
                "wait if it is PENDING, or reprocess or discard it if it has FAILED, and try again"
            )

    async def _erase_parked(self) -> None:
        async with self._runtime.database.autocommit() as connection:
            user_ids = {id for address in self._addresses for id in await _user_ids(connection, address)}
            parked_ids = (await connection.scalars(_PARKED)).all()
        parked = ParkedEraser(self._runtime.keyring, self._actor, self._addresses, user_ids, self._senders)
        for id in parked_ids:
            await transact_with_retry(self._runtime.database, partial(parked.erase, id))
        self.counts.update(parked.counts)
        self._leave("parked command", parked.still_naming)

    async def _erase_records(self, address: str, connection: AsyncConnection) -> None:
        done = {
            "users": await erase_users(connection, await _user_ids(connection, address)),
            "refusals": (await connection.execute(_DELETE_REFUSALS, {"key": address_key(address)})).rowcount,
            "suppressions_kept": await Blocklist(self._runtime).erase(connection, address),
        }
        await audit(connection, self._actor, "person.erase", mask_address(address), done)
        self.counts.update(done)

    async def _erase_mail(self) -> None:
        runtime, mail = self._runtime, self.mail
        async with runtime.database.autocommit() as connection:
            addressed = await mail.addressed(connection)
        await _in_batches(runtime, mail.erase_addressed, addressed)
        if personal := [address for address in self._addresses if address not in self._in_all_mail]:
            await _in_batches(runtime, mail.erase_bodies, await bodies_naming(runtime, Mentions(personal)))
        if self._in_all_mail:
            mentions = Mentions(self._in_all_mail)
            blank = partial(mail.blank_bodies, mentions, set(map(address_key, self._senders)))
            await _in_batches(runtime, blank, await bodies_naming(runtime, mentions))

    async def _blank_payloads(self) -> int:
        if not self._senders:
            return 0
        mentions = Mentions(self._senders)
        unprocessed = await self._unprocessed(await payloads_naming(self._runtime, mentions))
        self._leave("inbox entry", unprocessed)

        def blanked(payload: bytes) -> bytes:
            return str(mentions.blanked(payload.decode(errors="surrogateescape"))).encode(errors="surrogateescape")

        return len(await rewrite_sealed(self._runtime, blanked, PAYLOADS, leaving=set(unprocessed)))

    async def _blank_labels(self) -> None:
        labels = Labels(self._runtime, self._addresses, self._senders)
        await labels.blank()
        self.counts["labels"] = labels.changed
        self._leave("message", labels.still_naming[email_message.name])
        self._leave("notification", labels.still_naming[notification.name])


async def _user_ids(connection: AsyncConnection, address: str) -> list[str]:
    # Many systems use the address as the user id.
    named = await connection.scalars(_USERS_BY_ID, {"spellings": list(spellings(address))})
    return sorted({*named, *await users_with_address(connection, address)})


async def _in_batches(
    runtime: Runtime, work: Callable[[AsyncConnection, Sequence[int]], Awaitable[None]], ids: Sequence[int]
) -> None:
    async def on(batch: Sequence[int], connection: AsyncConnection) -> None:
        await work(connection, batch)

    for start in range(0, len(ids), _BATCH_SIZE):
        await transact_with_retry(runtime.database, partial(on, ids[start : start + _BATCH_SIZE]))
