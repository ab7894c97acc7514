"""Asks the broker whether the services that mail needs are running."""

import asyncio
import time
from typing import Annotated

from aio_pika.exceptions import AMQPError, ChannelClosed, ChannelNotFoundEntity
from pydantic import Field

from postroom.enums import Lane
from postroom.results import Reason
from postroom.wire.connection import connect_to_broker
from postroom_core.accounts.account import EMAIL
from postroom_core.broker.topology import URGENT_EMAIL_COMMANDS, due_queue
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import Settings, url_with_scheme

CACHE_SECONDS = 2
TIMEOUT_SECONDS = 3


class _OptionalBroker(Settings, frozen=True):
    broker_url: Annotated[str | None, url_with_scheme("amqp", "amqps"), Field(repr=False)] = None


def _reason(code: str, message: str) -> Reason:
    return Reason(code=code, field=None, message=message)


class BrokerOutages:
    """The API needs no broker. Without one, or without the right to see its queues, this reports nothing."""

    def __init__(self, runtime: Runtime) -> None:
        self._url = runtime.settings(_OptionalBroker).broker_url
        self._asking = asyncio.Lock()
        self._found: dict[Lane, list[Reason]] = {}
        self._stale_at = 0.0

    async def current(self) -> dict[Lane, list[Reason]]:
        async with self._asking:
            if self._url and time.monotonic() >= self._stale_at:
                self._found = await _ask(self._url)
                self._stale_at = time.monotonic() + CACHE_SECONDS
            return self._found


async def _ask(url: str) -> dict[Lane, list[Reason]]:
    found: dict[Lane, list[Reason]] = {lane: [] for lane in Lane}
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS), await connect_to_broker(url) as connection:
            channel = await connection.channel()
            for lane, reasons in found.items():
                # Without enqueue, commands stay in the broker, and mail that came over HTTP waits for a poll.
                for queue in (URGENT_EMAIL_COMMANDS, due_queue(EMAIL, lane)):
                    if not (await channel.declare_queue(queue.name, passive=True)).declaration_result.consumer_count:
                        reasons.append(_reason(f"no_{queue.role}", f"no `postroom run {queue.role}` is connected"))
    except ChannelNotFoundEntity:
        return {lane: [_reason("no_queues", "the broker lacks a queue; run `postroom migrate`")] for lane in Lane}
    except ChannelClosed:
        return {}
    except (AMQPError, OSError):
        reason = _reason("broker_unavailable", "RabbitMQ does not answer, or refuses the connection")
        return {lane: [reason] for lane in Lane}
    return found
