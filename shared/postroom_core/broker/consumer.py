"""Keeps FastStream subscribed, whatever happens to the connection or the queue."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from aio_pika.abc import AbstractChannel, AbstractIncomingMessage
from aiormq.exceptions import ChannelInvalidStateError
from faststream import AckPolicy
from faststream.rabbit import Channel, RabbitBroker, RabbitQueue
from faststream.security import BaseSecurity
from prometheus_client import Gauge

from postroom.wire.connection import CONNECT_SECONDS
from postroom.wire.tls import broker_context
from postroom_core.broker.flow_control import ExtraConsumers, InFlightByteLimit
from postroom_core.broker.topology import Queue, declare_topology
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.loops import AFTER_FAILURE_SECONDS, wait_for_event
from postroom_core.runtime.resources import KEY_RING_CHECK, Runtime
from postroom_core.runtime.settings import BrokerSettings

CHECK_SECONDS = 0.25
# This applies while slow messages are being handled, because a burst of them fills a prefetch very quickly.
BUSY_CHECK_SECONDS = 0.05
DRAIN_SECONDS = 60

CONSUMER_UP = Gauge("postroom_consumer_up", "1 while this process is subscribed to the queue", ["queue"])


@dataclass(frozen=True, slots=True)
class Subscription:
    queue: Queue
    handle: Callable[[AbstractIncomingMessage], Awaitable[None]]
    """Returning acknowledges the message; raising puts it back on the queue."""
    prefetch: int
    slow_messages: Callable[[], int] | None = None
    """Counts the current messages that will take long. If it is given, the prefetch grows so that others pass."""
    on_finished: Callable[[AbstractIncomingMessage, bool], None] | None = None
    """It is called after `handle` with the message, and with whether its acknowledgement was sent."""


async def _undecoded(message: Any) -> Any:
    # FastStream's decoder would raise on a malformed body, which would then come back for ever.
    return message.raw_message


class Consumers:
    """aio-pika restores a lost connection but not a cancelled consumer, so any loss rebuilds everything here."""

    def __init__(self, runtime: Runtime, subscriptions: Sequence[Subscription]) -> None:
        self._runtime = runtime
        self._url = runtime.settings(BrokerSettings).broker_url
        self._subscriptions = subscriptions
        self._subscribed = False
        for subscription in subscriptions:
            runtime.readiness[subscription.queue.name] = lambda: self._subscribed
            CONSUMER_UP.labels(subscription.queue.name).set_function(lambda: self._subscribed)

    @property
    def _lacks_key(self) -> bool:
        """A process without the right key would only hold back messages that another replica can handle."""
        return KEY_RING_CHECK in self._runtime.blocking_checks

    async def run(self) -> None:
        """Returns after `runtime.stopping`, once running handlers have finished."""
        while not self._runtime.stopping.is_set():
            if self._lacks_key:
                await wait_for_event(self._runtime.stopping, CHECK_SECONDS)
                continue
            # It runs in its own task, because aiormq answers a lost connection by cancelling its callers.
            (failure,) = await asyncio.gather(self._consume_until_lost(), return_exceptions=True)
            if failure is not None:
                log.warning("broker_unavailable", **describe_error(failure))
            await wait_for_event(self._runtime.stopping, AFTER_FAILURE_SECONDS)

    async def _consume_until_lost(self) -> None:
        await declare_topology(self._url)
        broker = RabbitBroker(
            self._url,
            timeout=CONNECT_SECONDS,
            graceful_timeout=CONNECT_SECONDS,
            logger=None,
            apply_types=False,
            security=BaseSecurity(await asyncio.to_thread(broker_context, self._url)),
        )
        handlers = [_Handler(subscription) for subscription in self._subscriptions]
        channels = [handler.subscribe(broker) for handler in handlers]
        try:
            await broker.start()
            opened = [await broker.config.channel_manager.get_channel(channel) for channel in channels]
            # The underlying channels know when the server has cancelled a consumer; `broker.ping()` does not.
            live = [await channel.get_underlay_channel() for channel in opened]
            for handler, channel in zip(handlers, opened, strict=True):
                await handler.attach(channel)
            log.info("consuming", queues=[subscription.queue.name for subscription in self._subscriptions])
            while not self._runtime.stopping.is_set():
                self._subscribed = all(not channel.is_closed and channel.consumers for channel in live)
                if not self._subscribed:
                    raise ConnectionError
                if self._lacks_key:
                    return
                for handler in handlers:
                    await handler.adjust()
                busy = any(handler.slow_messages for handler in handlers)
                await wait_for_event(self._runtime.stopping, BUSY_CHECK_SECONDS if busy else CHECK_SECONDS)
            self._subscribed = False
            await asyncio.gather(*(handler.drain() for handler in handlers))
        finally:
            self._subscribed = False
            await self._stop(broker)

    async def _stop(self, broker: RabbitBroker) -> None:
        connection = broker._connection
        try:
            async with asyncio.timeout(2 * CONNECT_SECONDS if self._runtime.stopping.is_set() else 2):
                await broker.stop()
        finally:
            # After a failed stop, the connection would reconnect and go on consuming with nobody watching it.
            if connection is not None:
                await connection.close()


class _Handler:
    """Handles one subscription for as long as one connection lasts."""

    def __init__(self, subscription: Subscription) -> None:
        self._subscription = subscription
        self._byte_limit = InFlightByteLimit()
        self._extra: ExtraConsumers | None = None
        self._draining = False
        self._running = 0
        self._idle = asyncio.Event()
        self._idle.set()

    @property
    def slow_messages(self) -> int:
        count = self._subscription.slow_messages
        return count() + self._byte_limit.deferred_count if count else 0

    def subscribe(self, broker: RabbitBroker) -> Channel:
        channel = Channel(prefetch_count=self._subscription.prefetch)
        subscriber = broker.subscriber(
            RabbitQueue(self._subscription.queue.name, declare=False),
            channel=channel,
            ack_policy=AckPolicy.MANUAL,
            no_reply=True,
            decoder=_undecoded,
        )

        @subscriber
        async def handle(message: Any) -> None:
            await self._handle(message)

        return channel

    async def attach(self, channel: AbstractChannel) -> None:
        queue = await channel.get_queue(self._subscription.queue.name, ensure=False)
        self._extra = ExtraConsumers(queue, self._handle, self._subscription.prefetch)

    async def adjust(self) -> None:
        await self._byte_limit.requeue_deferred()
        if self._extra:
            await self._extra.make_room_beside(self.slow_messages)

    async def drain(self) -> None:
        """FastStream would wait only for the handlers that it has started itself, not for the extra consumers'."""
        self._draining = True
        await wait_for_event(self._idle, DRAIN_SECONDS)

    async def _handle(self, message: AbstractIncomingMessage) -> None:
        # An unacknowledged message goes back to the queue when the channel closes.
        if self._draining or not self._byte_limit.admit(message):
            return
        self._running += 1
        self._idle.clear()
        acknowledged = False
        try:
            acknowledged = await self._handle_and_acknowledge(message)
        finally:
            if self._subscription.on_finished:
                self._subscription.on_finished(message, acknowledged)
            self._running -= 1
            if not self._running:
                self._idle.set()

    async def _handle_and_acknowledge(self, message: AbstractIncomingMessage) -> bool:
        handled = True
        try:
            await self._subscription.handle(message)
        except Exception as error:
            log.warning("message_requeued", queue=self._subscription.queue.name, **describe_error(error))
            await asyncio.sleep(AFTER_FAILURE_SECONDS)
            handled = False
        # After a lost channel the broker has taken its messages back by itself.
        with suppress(ChannelInvalidStateError, ConnectionError):
            await self._byte_limit.release(message)
            await (message.ack() if handled else message.nack())
            return handled
        return False
