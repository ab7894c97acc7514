"""What an erasure does to other people's notifications: the address is blanked, and they go out as planned."""

import asyncio
import json
import time
from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from typing import Any

from sqlalchemy import text

from postroom.wire.encoding import exact_json
from postroom_core.admin.erasure.search import rewrite_sealed
from postroom_core.runtime.keyring import KeyRing
from postroom_core.runtime.resources import Runtime
from postroom_core.storage.mentions import Mentions
from postroom_core.storage.sealed import DIGEST_ITEMS, NOTIFICATION_COMMANDS, NOTIFICATION_CONTENTS

FAN_OUT_PATIENCE_SECONDS = 10.0
_POLL_SECONDS = 0.1

_UNDER_WAY = text("SELECT id FROM delivery WHERE id = ANY (:ids) AND state = 'SENDING' ORDER BY id")


class CommandBlanker:
    """Blanks addresses in the fields of a command that may yet be carried out."""

    def __init__(self, keyring: KeyRing, addresses: Sequence[str]) -> None:
        self._in_words, self._in_keys = Mentions(addresses), Mentions(addresses, in_keys=True)
        self._hashing = keyring.subkeys("erased_key")

    def blanked(self, fields: dict[str, Any]) -> dict[str, Any]:
        blanked: dict[str, Any] = self._in_words.blanked(fields)
        for name in ("idempotency_key", "dedup_key"):
            if isinstance(key := fields.get(name), str) and self._in_keys.found_in(key):
                # Blanked, the keys of two erased people could be equal, and one command be dropped as a repeat.
                blanked[name] = f"erased:{self._hashing.digest(key.encode())[:16].hex()}"
        return blanked

    def blanked_json(self, plain: bytes) -> bytes:
        fields = json.loads(plain, parse_float=Decimal)
        blanked = self.blanked(fields)
        return plain if blanked == fields else exact_json(blanked)


async def blank_notifications(runtime: Runtime, addresses: Sequence[str]) -> tuple[int, Sequence[int]]:
    """Returns how many rows were changed, and the fan-outs that are still writing the text that they had loaded."""
    rewrite = partial(rewrite_sealed, runtime, CommandBlanker(runtime.keyring, addresses).blanked_json)
    # In the order in which a text travels, so that none moves from a table still to search into one that is done.
    commands = await rewrite(NOTIFICATION_COMMANDS)
    under_way = await _wait_for_fan_outs(runtime, commands)
    return len(commands) + len(await rewrite(DIGEST_ITEMS)) + len(await rewrite(NOTIFICATION_CONTENTS)), under_way


async def _wait_for_fan_outs(runtime: Runtime, ids: Sequence[int]) -> Sequence[int]:
    deadline = time.monotonic() + FAN_OUT_PATIENCE_SECONDS
    while True:
        async with runtime.database.autocommit() as connection:
            ids = (await connection.scalars(_UNDER_WAY, {"ids": ids})).all()
        if not ids or time.monotonic() > deadline:
            return ids
        await asyncio.sleep(_POLL_SECONDS)
