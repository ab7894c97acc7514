"""The listener's two uses of the database: checking a recipient, and storing a mail."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from typing import TypeVar

from postroom_core.inbound.arrivals import Arrival, Envelope, store_arrival
from postroom_core.inbound.recipients import known_recipients
from postroom_core.runtime.keyring import SealingSuspendedError
from postroom_core.runtime.loops import retry_while_database_down
from postroom_core.runtime.resources import KEY_RING_CHECK, Runtime
from postroom_core.smtp_server.connection import OUTAGE_WAIT_SECONDS
from postroom_core.smtp_server.mail_data import SMALL_MAIL_BYTES
from postroom_inbound.listener.mail_id import mail_id

T = TypeVar("T")


class MailStore:
    def __init__(self, runtime: Runtime, source: str) -> None:
        self._runtime = runtime
        self._source = source
        self._recipients = known_recipients(runtime.keyring)
        # Encrypting and sending a mail makes several copies of it.
        self._storing_large_mail = asyncio.Lock()

    async def takes_mail_for(self, address: str) -> bool:
        async def look_up() -> bool:
            # With the wrong key every token would look forged, and its mail would be refused for good.
            if KEY_RING_CHECK in self._runtime.blocking_checks:
                raise SealingSuspendedError
            async with self._runtime.database.autocommit() as connection:
                return (await self._recipients.current(connection)).includes(address)

        return await _with_retry(look_up)

    async def store(self, raw: bytes, sender: str, recipients: Sequence[str], authserv_id: str | None) -> None:
        """Returns after the commit."""
        envelopes = [Envelope(recipient=one, sender=sender, authserv_id=authserv_id) for one in recipients]
        arrival = Arrival(self._source, mail_id(sender, raw), envelopes, raw)

        async def commit() -> None:
            async with self._runtime.database.transaction() as connection:
                await store_arrival(connection, self._runtime.keyring, arrival)

        async with self._storing_large_mail if len(raw) > SMALL_MAIL_BYTES else nullcontext():
            await _with_retry(commit)


async def _with_retry(work: Callable[[], Awaitable[T]]) -> T:
    return await retry_while_database_down(work, give_up=lambda waited: waited > OUTAGE_WAIT_SECONDS)
