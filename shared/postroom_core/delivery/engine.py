"""Runs the engine's loops for a set of channels, and passes the relay's events to their schedulers."""

import asyncio
from collections.abc import Sequence
from typing import Any

from aio_pika.abc import AbstractIncomingMessage
from pydantic import ValidationError

from postroom.enums import Lane
from postroom_core.broker.consumer import Consumers, Subscription
from postroom_core.broker.topology import due_queue
from postroom_core.delivery.channel import Channel
from postroom_core.delivery.lease_reaper import LeaseReaper
from postroom_core.delivery.poller import POLL_SECONDS, Poller
from postroom_core.delivery.queues import DueEvent
from postroom_core.delivery.scheduler import AccountScheduler, ChannelScheduler
from postroom_core.delivery.sender import Sender
from postroom_core.runtime.logs import log
from postroom_core.runtime.loops import repeat
from postroom_core.runtime.resources import Runtime

REAP_SECONDS = 1.0
# This is small, so that a frozen dispatcher holds back few of the relay's events.
PREFETCH = 4


class Engine:
    def __init__(self, runtime: Runtime, channels: Sequence[Channel[Any]]) -> None:
        self._runtime = runtime
        self._senders = [Sender(runtime, channel) for channel in channels]
        self._schedulers = {
            sender.channel.name: ChannelScheduler(runtime, sender, self._ensure_running) for sender in self._senders
        }
        self._running: dict[AccountScheduler, asyncio.Task[None]] = {}
        queues = dict.fromkeys(due_queue(channel.name, lane) for channel in channels for lane in Lane)
        self._consumers = Consumers(runtime, [Subscription(queue, self._receive, PREFETCH) for queue in queues])

    async def run(self) -> None:
        """Runs until `runtime.stopping`. It then claims no more, and returns when every running send is recorded."""
        drained = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            for sender in self._senders:
                reaper = LeaseReaper(self._runtime, sender)
                tasks.create_task(repeat("upkeep", reaper.run_once, REAP_SECONDS, self._runtime.stopping))
                tasks.create_task(repeat("leases", sender.renew_leases, sender.settings.lease_seconds / 4, drained))
            poller = Poller(self._runtime, self._schedulers)
            polling = tasks.create_task(repeat("poll", poller.run_once, POLL_SECONDS, self._runtime.stopping))
            await self._consumers.run()
            await polling
            await asyncio.gather(*self._running.values())
            for sender in self._senders:
                await sender.drain()
                await sender.channel.close()
            drained.set()

    def _ensure_running(self, scheduler: AccountScheduler) -> None:
        if scheduler not in self._running or self._running[scheduler].done():
            self._running[scheduler] = asyncio.create_task(scheduler.run())

    async def _receive(self, message: AbstractIncomingMessage) -> None:
        try:
            event = DueEvent.model_validate_json(message.body)
        except ValidationError:
            log.warning("due_event_malformed")
            return
        if event.channel not in self._schedulers:
            log.warning("due_event_for_unknown_channel", channel=event.channel)
            return
        self._schedulers[event.channel].offer(event.unpack())
