"""Decides which due deliveries start next. Each account has its own scheduler, so a slow account delays no other.

Schedulers hold only hints. If they drop one, or lose it in a crash, the poller finds the delivery again.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Lane
from postroom_core.delivery.channel import Destination
from postroom_core.delivery.claimer import Batch, Claimer
from postroom_core.delivery.failover import find_routes, read_routing_table
from postroom_core.delivery.fair_queue import FairQueue
from postroom_core.delivery.lookahead import Lookahead
from postroom_core.delivery.model import SMALL_DELIVERY_BYTES, Priority
from postroom_core.delivery.queues import MIN_WINDOW, DueDelivery, find_oldest
from postroom_core.delivery.quota import SECOND, SLICE_SECONDS, Quota, RemainingQuota
from postroom_core.delivery.routing import Candidate, RoutingTable
from postroom_core.delivery.sender import Sender
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.loops import wait_for_event
from postroom_core.runtime.resources import Runtime

RECHECK_SECONDS = 0.5
# If a batch takes longer than this to load, as from a slow bucket, other batches start without waiting for it.
BATCH_WAIT_SECONDS = 0.1


class ChannelScheduler:
    """Holds the schedulers of one channel's accounts, and the newest hint for each delivery."""

    def __init__(self, runtime: Runtime, sender: Sender[Any], on_work: "Callable[[AccountScheduler], None]") -> None:
        """`on_work` is called with each scheduler that is given a delivery."""
        self._runtime = runtime
        self._on_work = on_work
        self.sender = sender
        self._hints: dict[int, DueDelivery] = {}
        self._by_account: dict[str, AccountScheduler] = {}

    def __getitem__(self, name: str) -> "AccountScheduler":
        if name not in self._by_account:
            self._by_account[name] = AccountScheduler(self._runtime, self, name)
        return self._by_account[name]

    def offer(self, deliveries: Iterable[DueDelivery], *, reroute: bool = False) -> int:
        """Returns how many hints were taken. Those that are already known are ignored, unless `reroute` is set."""
        new = 0
        for due in deliveries:
            known = self._hints.get(due.id)
            if reroute or known is None or due.attempt > known.attempt or due.priority < known.priority:
                self._hints[due.id] = due
                self.hand_to(due.destination, due)
                new += 1
        return new

    def hand_to(self, name: str, due: DueDelivery) -> None:
        self[name].accept(due)
        self._on_work(self[name])

    def is_current(self, due: DueDelivery) -> bool:
        """Returns False once a newer hint for the delivery has replaced this one."""
        return self._hints.get(due.id) is due

    def forget(self, deliveries: Iterable[DueDelivery]) -> None:
        for due in deliveries:
            if self.is_current(due):
                del self._hints[due.id]


class AccountScheduler:
    """Routes the hints that it is given, queues those for its account, and starts them in batches."""

    def __init__(self, runtime: Runtime, parent: ChannelScheduler, name: str) -> None:
        self._runtime = runtime
        self._parent = parent
        self._sender = parent.sender
        self._channel = self._sender.channel
        self._name = name
        self._limiter = self._sender.limiters[name]
        self._claimer = Claimer(runtime, self._sender)
        self._unrouted: list[DueDelivery] = []
        self._routing_inputs: object = None
        self._queue = FairQueue()
        self._lookahead = Lookahead()
        self._claiming: dict[tuple[int, bool], asyncio.Task[bool]] = {}
        """Each priority claims at most one batch of small deliveries and one of large deliveries at a time."""
        self._recheck_seconds = RECHECK_SECONDS

    def accept(self, due: DueDelivery) -> None:
        self._unrouted.append(due)
        self._limiter.changed.set()

    def backlog(self, priority: int) -> int:
        return self._queue.count(priority)

    def is_busy(self, due: DueDelivery) -> bool:
        """Whether it already has deliveries of the same priority and producer."""
        return self._queue.has_waiting(due.priority, due.producer)

    async def run(self) -> None:
        """Returns when nothing is left, or after `runtime.stopping`."""
        while (self._unrouted or self._queue or self._claiming) and not self._runtime.stopping.is_set():
            self._limiter.changed.clear()
            try:
                if not await self.run_once() and (self._queue or self._claiming):
                    await wait_for_event(self._limiter.changed, self._recheck_seconds)
            except Exception as error:
                log.warning("claim_failed", channel=self._channel.name, provider=self._name, **describe_error(error))
                await wait_for_event(self._runtime.stopping, RECHECK_SECONDS)
        await self.settle()

    async def settle(self) -> None:
        """Waits for the batches that are still being claimed."""
        while self._claiming:
            await asyncio.wait(self._claiming.values())

    async def run_once(self) -> bool:
        """Starts as many attempts as there is room for. Returns False if it found nothing to start."""
        if self._runtime.blocking_checks:
            self._parent.forget([*self._unrouted, *self._queue.drain()])
            self._unrouted = []
            return False
        if not (batches := await self._next_batches()):
            return False
        account = batches[0].account
        done, _ = await asyncio.wait([self._start(batch) for batch in batches], timeout=BATCH_WAIT_SECONDS)
        if done and not any(task.result() for task in done):
            # Nothing was claimed. The slots that this released are no reason to try again at once.
            await wait_for_event(self._runtime.stopping, self._recheck_seconds)
        elif self._channel.prepares_ahead and self._queue and not (self._lookahead or self._quota(account).limits):
            # A delivery that fails to load here fails again at its turn, and the claimer handles that.
            with suppress(Exception):
                await self._prepare_ahead()
        return True

    async def _next_batches(self) -> list[Batch[Any]]:
        routing = self._lookahead.routing_table(self._sender.failure_count)
        if routing and all(due.destination == self._name and not due.delayed for due in self._unrouted):
            unrouted, self._unrouted = self._unrouted, []
            self._parent.forget([due for due in unrouted if not self._queue.add(due)])
            # Only an account without rate limits prepares ahead, so there is no quota to read.
            return self._fill_batches(routing, RemainingQuota(self._quota(routing.destinations[self._name]), {}))
        async with self._runtime.database.autocommit() as connection:
            routing = await read_routing_table(connection, self._channel)
            account = routing.destinations.get(self._name) or Destination(self._name, enabled=False)
            self._recheck_seconds = SLICE_SECONDS[SECOND] if account.max_per_second else RECHECK_SECONDS
            remaining = await self._quota(account).remaining(connection)
            probe = await self._route(connection, routing, partial(self._has_room, account, remaining))
            if probe:
                due, candidate = probe
                return [Batch(routing, account, {due: self._limiter.take(due.priority, due.size)}, probe=candidate)]
            if not routing.condition(self._name).usable:
                return []
            if (
                remaining.count(Lane.URGENT)
                and self._quota_is_scarce(remaining)
                and await self._fetch_oldest(connection)
            ):
                await self._route(connection, routing, lambda _: False)
        return self._fill_batches(routing, remaining)

    def _quota(self, account: Destination) -> Quota:
        return Quota.of(self._channel.name, account)

    def _quota_is_scarce(self, remaining: RemainingQuota) -> bool:
        return remaining.count(Lane.BULK) < len(self._queue)

    async def _fetch_oldest(self, connection: AsyncConnection) -> int:
        """The delivery that should get the scarce quota may have been announced to another replica."""
        oldest = await find_oldest(connection, self._channel.name, self._name, list(Priority), MIN_WINDOW)
        return self._parent.offer(due for due, _ in oldest if not self.is_busy(due))

    async def _route(
        self, connection: AsyncConnection, routing: RoutingTable, has_room: Callable[[DueDelivery], bool]
    ) -> tuple[DueDelivery, Candidate] | None:
        """Queues the deliveries that this account takes, and hands on the rest. Returns the probe, if there is one."""
        conditions = {name: routing.condition(name) for name in routing.destinations}
        # A delivery that failed over may have to go back, so a fallback routes its queue again every second.
        is_fallback = any(one.fallback == self._name for one in routing.destinations.values())
        second = int(time.monotonic()) if is_fallback and sum(one.usable for one in conditions.values()) > 1 else None
        # The queue is routed again when any of these changes. All usable conditions count as the same.
        inputs = (routing.destinations, [one.usable or one for one in conditions.values()], second)
        if inputs != self._routing_inputs or not routing.condition(self._name).usable:
            self._unrouted[:0] = self._queue.drain()
            self._routing_inputs = inputs
        unrouted, self._unrouted = list(filter(self._parent.is_current, self._unrouted)), []
        try:
            routes = await find_routes(connection, self._channel, routing, self._name, unrouted, has_room)
        except Exception:
            self._parent.forget(unrouted)
            raise
        for due in unrouted:
            name = routes.accounts.get(due.id)
            if name and name != self._name:
                self._parent.hand_to(name, due)
            elif not (name and self._queue.add(due)) and not (routes.probe and routes.probe[0] is due):
                self._parent.forget([due])
        return routes.probe

    def _fill_batches(self, routing: RoutingTable, remaining: RemainingQuota) -> list[Batch[Any]]:
        account, scarce = routing.destinations[self._name], self._quota_is_scarce(remaining)
        bulk_waits = self._queue.has_waiting(Priority.BULK) and not scarce
        batches: dict[tuple[int, bool], Batch[Any]] = {}
        for priority in filter(self._queue.has_waiting, Priority):
            room = self._limiter.room(priority, account.max_connections, bulk_waits=bulk_waits)
            if priority > Priority.SECURITY and self._lookahead:
                # Any more would need a small load of their own, just before the next large one.
                room = min(room, len(self._lookahead))
            for due in self._take(priority, min(room, remaining.count(priority.lane))):
                if (key := _batch_key(due)) not in batches:
                    batches[key] = Batch(routing, account)
                batches[key].slots[due] = self._limiter.take(priority, due.size)
            if scarce:
                # A lower priority must not use the quota that this one is waiting for.
                break
        for batch in batches.values():
            batch.prepared = self._lookahead.take({due.id: due.attempt for due in batch.slots})
        return list(batches.values())

    def _take(self, priority: Priority, count: float) -> Iterator[DueDelivery]:
        while count > 0 and (due := self._queue.take(priority, self._may_start)):
            if self._parent.is_current(due):
                count -= 1
                yield due

    def _may_start(self, due: DueDelivery) -> bool:
        fits = due.size <= SMALL_DELIVERY_BYTES or self._limiter.fits(Priority(due.priority), due.size)
        return fits and _batch_key(due) not in self._claiming

    def _has_room(self, account: Destination, remaining: RemainingQuota, due: DueDelivery) -> bool:
        priority = Priority(due.priority)
        room = min(self._limiter.room(priority, account.max_connections), remaining.count(priority.lane))
        return room > 0 and self._may_start(due)

    def _start(self, batch: Batch[Any]) -> asyncio.Task[bool]:
        key = _batch_key(next(iter(batch.slots)))
        task = self._claiming[key] = asyncio.create_task(self._claim(key, batch))
        return task

    async def _claim(self, key: tuple[int, bool], batch: Batch[Any]) -> bool:
        """Returns False if every delivery in the batch had to be put back."""
        deferred: list[DueDelivery] = []
        try:
            deferred = await self._claimer.start(batch)
            return len(deferred) < len(batch.slots)
        except Exception as error:
            log.warning("claim_failed", channel=self._channel.name, provider=self._name, **describe_error(error))
            deferred = list(batch.slots)
            return False
        finally:
            del self._claiming[key]
            self._limiter.changed.set()
            self._parent.forget(due for due in batch.slots if due not in deferred)
            for due in reversed(deferred):
                self._queue.put_back(due)

    async def _prepare_ahead(self) -> None:
        read_at, failure_count = time.monotonic(), self._sender.failure_count
        upcoming = {due.id: due.attempt for due in self._queue.peek(self._lookahead.next_size)}
        async with self._runtime.database.autocommit() as connection:
            routing = await read_routing_table(connection, self._channel)
            if upcoming and routing.condition(self._name).usable:
                prepared = await self._channel.prepare_ahead(connection, list(upcoming), self._name)
                by_attempt = {(id, upcoming[id]): one for id, one in prepared.items()}
                self._lookahead.fill(routing, by_attempt, read_at, failure_count)


def _batch_key(due: DueDelivery) -> tuple[int, bool]:
    return due.priority, due.size > SMALL_DELIVERY_BYTES
