"""What an erasure does to parked commands. One that is also for others stays, and can still be replayed."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.wire.encoding import exact_json
from postroom_core.access.audit import audit
from postroom_core.admin.erasure.notifications import CommandBlanker
from postroom_core.email.envelope import RECIPIENT_FIELDS, address_keys_in
from postroom_core.intake.command import Command, new_receipt
from postroom_core.intake.decoder import DecodedCommand
from postroom_core.intake.idempotency import IdempotencyKeys
from postroom_core.intake.parked import forget_parked, load_parked
from postroom_core.notifications.intake import NotificationHandler
from postroom_core.notifications.resolvers import USER, split_recipient
from postroom_core.runtime.addresses import address_key
from postroom_core.runtime.keyring import KeyRing, UnsealError
from postroom_core.storage.mentions import Mentions
from postroom_core.storage.sealed import PARKED_COMMANDS
from postroom_schema.tables.intake import parked_command

Fields = dict[str, Any]


def _listed(given: object) -> list[Any]:
    return given if isinstance(given, list) else [given]


class ParkedEraser:
    def __init__(
        self, keyring: KeyRing, actor: str, addresses: Sequence[str], user_ids: Collection[str], senders: Sequence[str]
    ) -> None:
        """`senders` are those of the addresses that a provider sends from. Mail from them stays from them."""
        self._keyring = keyring
        self._actor = actor
        self._keys = set(map(address_key, addresses))
        self._personal_keys = self._keys - set(map(address_key, senders))
        self._user_ids = user_ids
        self._mentions = Mentions(addresses, in_keys=True)
        self._blanker = CommandBlanker(keyring, addresses)
        self.counts: Counter[str] = Counter()
        self.still_naming: set[int] = set()
        """Those with a group of recipients, such as `team:ADDRESS`, that could not be found without the address."""

    async def erase(self, parked_id: int, connection: AsyncConnection) -> None:
        labels = select(parked_command.c.address_keys, parked_command.c.amqp_message_id).filter_by(id=parked_id)
        if (row := (await connection.execute(labels.with_for_update())).first()) is None:
            return
        try:
            kind, commands = await load_parked(connection, self._keyring, parked_id)
        except UnsealError:
            if not self._keys.isdisjoint(row.address_keys):
                await self._discard(connection, parked_id)
            return
        if not all(command.decoded.size for command in commands):
            await self._discard_if_named(connection, parked_id)
            return
        edits = [self._edited(kind, parked_id, command) for command in commands]
        unchanged = all(edit is command for edit, command in zip(edits, commands, strict=True))
        labelled = not self._keys.isdisjoint(row.address_keys) or self._mentions.found_in(row.amqp_message_id or "")
        if unchanged and not labelled:
            return
        # A replay knows a command that is stored already by its content and place. Changed, it would go out again.
        hashing = IdempotencyKeys(self._keyring, kind)
        keys = [hashing.of(command) for command in commands]
        stored = await hashing.earlier_results(connection, keys)
        if left := [edit for edit, key in zip(edits, keys, strict=True) if edit and key not in stored]:
            await self._replace(connection, parked_id, commands, left, row.address_keys)
        else:
            await self._discard(connection, parked_id)

    async def _discard_if_named(self, connection: AsyncConnection, parked_id: int) -> None:
        """For a message that is not JSON, or is over a limit. A replay would only refuse it."""
        sealed = (await connection.execute(select(PARKED_COMMANDS.column).filter_by(id=parked_id))).scalar_one()
        plain = self._keyring.subkeys(PARKED_COMMANDS.purpose).open(sealed, parked_id)
        if self._mentions.found_in(plain.decode(errors="replace")):
            await self._discard(connection, parked_id)

    async def _discard(self, connection: AsyncConnection, parked_id: int) -> None:
        await forget_parked(connection, parked_id)
        await audit(connection, self._actor, "parked.discard", parked_id, {"by": "person.erase"})
        self.counts.update(parked_commands=1)

    async def _replace(
        self, connection: AsyncConnection, parked_id: int, before: list[Command], left: list[Command], keys: list[str]
    ) -> None:
        plain = b"[%b]" % b",".join(command.decoded.json for command in left)
        values: dict[str, object] = {
            "sealed_command": self._keyring.subkeys(PARKED_COMMANDS.purpose).seal(plain, parked_id),
            "address_keys": [key for key in keys if key not in self._keys],
        }
        if len(left) < len(before):
            # The rest have moved up, and must not be taken for the commands that had their places.
            values |= {"receipt": new_receipt(), "position": before[-1].position + 1}
        await connection.execute(update(parked_command).filter_by(id=parked_id).values(values))
        self.counts.update(shared_parked_commands=1)

    def _edited(self, kind: str, parked_id: int, command: Command) -> Command | None:
        """The command itself if it has nothing about them, and None if it has nothing for anybody else."""
        decoded, fields = command.decoded, command.fields
        flawed = bool(decoded.flaws)
        decoded.forget()
        if flawed:
            # A replay would only refuse it, and not all of it is in its fields.
            named = self._mentions.found_in(decoded.json.decode(errors="replace"))
            return None if named else command
        edited = self._notification(parked_id, fields) if kind == NotificationHandler.name else self._mail(fields)
        if edited is None:
            return None
        return command if edited == fields else replace(command, decoded=DecodedCommand(exact_json(edited)))

    def _mail(self, fields: Fields) -> Fields | None:
        kept, as_given = dict(fields), {}
        for name in (*RECIPIENT_FIELDS, "from", "reply_to"):
            if name not in fields:
                continue
            erased = self._keys if name in RECIPIENT_FIELDS else self._personal_keys
            mailboxes = _listed(fields[name])
            others = [one for one in mailboxes if erased.isdisjoint(address_keys_in(one, "address", 1))]
            if len(others) < len(mailboxes):
                del kept[name]
                kept |= {name: others} if others else {}
            if name in kept and not self._keys.isdisjoint(address_keys_in(others, "address", len(others))):
                as_given[name] = kept[name]
        # With an envelope, the other fields only say what the headers show.
        deciding = ("envelope",) if fields.get("envelope") else RECIPIENT_FIELDS
        if any(fields.get(name) for name in deciding) and not any(kept.get(name) for name in deciding):
            return None
        return self._blanker.blanked(kept) | as_given

    def _notification(self, parked_id: int, fields: Fields) -> Fields | None:
        if not (isinstance(recipients := fields.get("recipients"), list) and recipients):
            return self._blanker.blanked(fields)
        if not (others := [one for one in recipients if not self._is_erased_user(one)]):
            return None
        if any(isinstance(one, str) and self._mentions.found_in(one) for one in others):
            self.still_naming.add(parked_id)
        others = [self._blanker.blanked(one) if isinstance(one, dict) else one for one in others]
        return self._blanker.blanked(fields) | {"recipients": others}

    def _is_erased_user(self, recipient: object) -> bool:
        if isinstance(recipient, dict):
            if not self._keys.isdisjoint(address_keys_in(recipient, "email", 1)):
                return True
            user_id = str(recipient.get("user_id"))
        else:
            kind, user_id = split_recipient(str(recipient))
            if kind != USER:
                return False
        return user_id in self._user_ids or self._mentions.is_whole(user_id)
