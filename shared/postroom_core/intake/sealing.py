"""Receives a message that may be sealed. From here on, its commands are handled like any others."""

import asyncio
import time
from dataclasses import replace

from postroom.enums import Lane
from postroom.results import Reason, Refusal
from postroom_core.intake.command import CommandBatch, receive_paced, unreadable
from postroom_core.intake.jwe import Opened, decrypt, is_sealed
from postroom_core.intake.sealing_keys import PrivateKeys, load_keys, record_use, ring_keys
from postroom_core.runtime.byte_limit import SMALL_INPUT_BYTES
from postroom_core.runtime.keyring import SealingSuspendedError
from postroom_core.runtime.resources import KEY_RING_CHECK, Runtime

RECORD_SECONDS = 60.0

UNKNOWN_KEY = Reason(
    code="unknown_sealing_key",
    field=None,
    message="the message is sealed to a key that Postroom does not have; use the one from `postroom sealing-key`",
)


async def open_message(body: bytes, keys: PrivateKeys) -> Opened | None:
    """Does the same as `decrypt`, but lets other tasks run while it works on a large body."""
    return decrypt(body, keys) if len(body) <= SMALL_INPUT_BYTES else await asyncio.to_thread(decrypt, body, keys)


def is_for_unknown_key(batch: CommandBatch) -> bool:
    # Only a command without a size can be the one, and asking any other for its flaws would decode it.
    return any(not one.decoded.size and UNKNOWN_KEY in one.decoded.flaws for one in batch.commands[:1])


class Receiver:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._keys = ring_keys(runtime.keyring)
        self._recorded: set[tuple[str, str]] = set()
        self._recorded_since = time.monotonic()

    async def receive(
        self, body: bytes, content_type: str | None, producer: str, lane: Lane, message_id: str | None
    ) -> CommandBatch:
        """A message that cannot be opened becomes one flawed command, as an unreadable one does."""
        if not is_sealed(body, content_type):
            return await receive_paced(body, producer, lane, message_id)
        try:
            opened = await self._open(body)
        except Refusal as refusal:
            return unreadable(refusal.reasons, producer, lane, message_id)
        await self._record_use(producer, opened.kid)
        batch = await receive_paced(opened.plain, producer, lane, message_id)
        return replace(batch, commands=[replace(command, in_clear=False) for command in batch.commands])

    async def _open(self, body: bytes) -> Opened:
        tried = self._keys
        if opened := await open_message(body, tried):
            return opened
        if KEY_RING_CHECK in self._runtime.blocking_checks:
            # The wrong key may be this process's, so the message must go to another replica.
            raise SealingSuspendedError
        async with self._runtime.database.autocommit() as connection:
            keys = self._keys = await load_keys(connection, self._runtime.keyring)
        if keys.keys() != tried.keys() and (opened := await open_message(body, keys)):
            return opened
        raise Refusal([UNKNOWN_KEY])

    async def _record_use(self, producer: str, kid: str) -> None:
        if time.monotonic() - self._recorded_since >= RECORD_SECONDS:
            self._recorded, self._recorded_since = set(), time.monotonic()
        if (producer, kid) not in self._recorded:
            # It is added first, so that a burst of messages makes one write.
            self._recorded.add((producer, kid))
            try:
                async with self._runtime.database.autocommit() as connection:
                    await record_use(connection, producer, kid)
            except BaseException:
                self._recorded.discard((producer, kid))
                raise
