"""Keeps FastStream subscribed, whatever happens to the connection or the queue."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from aio_pika.abc import AbstractIncomingMessage
from aiormq.exceptions import ChannelInvalidStateError
from faststream import AckPolicy
from faststream.rabbit import Channel, RabbitBroker, RabbitQueue
from prometheus_client import Gauge

from postroom.broker.holding import Holding
from postroom.broker.topology import CONNECT_SECONDS, Queue, declare_topology
from postroom.logs import describe, log
from postroom.service.loops import AFTER_FAILURE_SECONDS, wait_for_event
from postroom.service.runtime import Runtime
from postroom.settings import BrokerSettings

CHECK_SECONDS = 0.25
DRAIN_SECONDS = 60

CONSUMER_UP = Gauge("postroom_consumer_up", "1 while this process is subscribed to the queue", ["queue"])


@dataclass(frozen=True, slots=True)
class Subscription:
    queue: Queue
    handle: Callable[[AbstractIncomingMessage], Awaitable[None]]
    """Returning acknowledges the message; raising puts it back on the queue."""
    prefetch: int


async def _undecoded(message: Any) -> Any:
    # FastStream's decoder would raise on a malformed body, which would then come back for ever.
    return message.raw_message


class Consumers:
    """aio-pika restores a lost connection but not a cancelled consumer, so on any loss everything is built anew."""

    def __init__(self, runtime: Runtime, subscriptions: Sequence[Subscription]) -> None:
        self._runtime = runtime
        self._url = runtime.settings(BrokerSettings).broker_url
        self._subscriptions = subscriptions
        self._subscribed = False
        for subscription in subscriptions:
            runtime.readiness[subscription.queue.name] = lambda: self._subscribed
            CONSUMER_UP.labels(subscription.queue.name).set_function(lambda: self._subscribed)

    async def run(self) -> None:
        """Returns after `runtime.stopping`, once running handlers have finished."""
        while not self._runtime.stopping.is_set():
            # In a task of its own, because aiormq answers a lost connection by cancelling its callers.
            (failure,) = await asyncio.gather(self._consume_until_lost(), return_exceptions=True)
            if failure is not None:
                log.warning("broker_unavailable", **describe(failure))
            await wait_for_event(self._runtime.stopping, AFTER_FAILURE_SECONDS)

    async def _consume_until_lost(self) -> None:
        await declare_topology(self._url)
        broker = RabbitBroker(
            self._url, timeout=CONNECT_SECONDS, graceful_timeout=DRAIN_SECONDS, logger=None, apply_types=False
        )
        holdings = {subscription: Holding() for subscription in self._subscriptions}
        channels = [self._subscribe(broker, subscription, holding) for subscription, holding in holdings.items()]
        try:
            await broker.start()
            opened = [await broker.config.channel_manager.get_channel(channel) for channel in channels]
            # The underlying channels know when the server has cancelled a consumer; `broker.ping()` does not.
            live = [await channel.get_underlay_channel() for channel in opened]
            log.info("consuming", queues=[subscription.queue.name for subscription in self._subscriptions])
            while not self._runtime.stopping.is_set():
                self._subscribed = all(not channel.is_closed and channel.consumers for channel in live)
                if not self._subscribed:
                    raise ConnectionError
                for holding in holdings.values():
                    await holding.ask_again()
                await wait_for_event(self._runtime.stopping, CHECK_SECONDS)
        finally:
            self._subscribed = False
            await self._stop(broker)

    async def _stop(self, broker: RabbitBroker) -> None:
        connection = broker._connection
        try:
            async with asyncio.timeout(DRAIN_SECONDS + CONNECT_SECONDS if self._runtime.stopping.is_set() else 2):
                await broker.stop()
        finally:
            # A stop that failed would leave the connection to reconnect, and to consume, unwatched.
            if connection is not None:
                await connection.close()

    @staticmethod
    def _subscribe(broker: RabbitBroker, subscription: Subscription, holding: Holding) -> Channel:
        channel = Channel(prefetch_count=subscription.prefetch)

        @broker.subscriber(
            RabbitQueue(subscription.queue.name, declare=False),
            channel=channel,
            ack_policy=AckPolicy.MANUAL,
            no_reply=True,
            decoder=_undecoded,
        )
        async def handle(message: Any) -> None:
            if not holding.admit(message):
                return
            answer = message.ack
            try:
                await subscription.handle(message)
            except Exception as error:
                log.warning("message_requeued", queue=subscription.queue.name, **describe(error))
                await asyncio.sleep(AFTER_FAILURE_SECONDS)
                answer = message.nack
            # After a lost channel the broker has taken its messages back by itself.
            with suppress(ChannelInvalidStateError, ConnectionError):
                await holding.release(message)
                await answer()

        return channel
