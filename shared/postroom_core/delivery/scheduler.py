"""Decides which due deliveries start next. Each account has a scheduler, so a slow one holds up no other.

What they hold is only a hint. Whatever they drop, or lose in a crash, the poller finds again.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Generic

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Lane
from postroom_core.delivery.channel import Destination, PreparedDelivery
from postroom_core.delivery.claimer import Batch, Claimer
from postroom_core.delivery.failover import find_routes, read_accounts
from postroom_core.delivery.fair_queue import FairQueue
from postroom_core.delivery.lookahead import Lookahead
from postroom_core.delivery.priority import Priority
from postroom_core.delivery.quota import SECOND, SLICE_SECONDS, Permits, Quota
from postroom_core.delivery.routing import AccountStates, Candidate
from postroom_core.delivery.sender import Sender
from postroom_core.delivery.slots import SMALL_BYTES
from postroom_core.delivery.waiting import SMALLEST_SHARE, Due, find_heads
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.loops import wait_for_event
from postroom_core.runtime.resources import Runtime

RECHECK_SECONDS = 0.5
# A batch that takes longer to load, as from a slow bucket, goes on by itself while others start.
BATCH_PATIENCE_SECONDS = 0.1


class Schedulers(Generic[PreparedDelivery]):
    """Those of one channel."""

    def __init__(
        self,
        runtime: Runtime,
        sender: Sender[PreparedDelivery],
        on_work: "Callable[[Scheduler[PreparedDelivery]], None]",
    ) -> None:
        """`on_work` is told of each scheduler that has been given a delivery."""
        self._runtime = runtime
        self._on_work = on_work
        self.sender = sender
        self._held: dict[int, Due] = {}
        self._by_account: dict[str, Scheduler[PreparedDelivery]] = {}

    def __iter__(self) -> "Iterator[Scheduler[PreparedDelivery]]":
        return iter(list(self._by_account.values()))

    def __getitem__(self, name: str) -> "Scheduler[PreparedDelivery]":
        if name not in self._by_account:
            self._by_account[name] = Scheduler(self._runtime, self, name)
        return self._by_account[name]

    def offer(self, deliveries: Iterable[Due], *, anew: bool = False) -> int:
        """Returns how many of them were news. With `anew`, those that wait somewhere are routed again."""
        news = 0
        for due in deliveries:
            held = self._held.get(due.id)
            if anew or held is None or due.attempt > held.attempt or due.priority < held.priority:
                self._held[due.id] = due
                self.hand_to(due.destination, due)
                news += 1
        return news

    def hand_to(self, name: str, due: Due) -> None:
        self[name].accept(due)
        self._on_work(self[name])

    def holds(self, due: Due) -> bool:
        """False once a newer hint for the delivery has replaced this one."""
        return self._held.get(due.id) is due

    def forget(self, deliveries: Iterable[Due]) -> None:
        for due in deliveries:
            if self.holds(due):
                del self._held[due.id]


class Scheduler(Generic[PreparedDelivery]):
    def __init__(self, runtime: Runtime, schedulers: Schedulers[PreparedDelivery], name: str) -> None:
        self._runtime = runtime
        self._schedulers = schedulers
        self._sender = schedulers.sender
        self._channel = self._sender.channel
        self._name = name
        self._slots = self._sender.slots[name]
        self._claimer = Claimer(runtime, self._sender)
        self._unrouted: list[Due] = []
        self._routed_for: object = None
        self._queue = FairQueue()
        self._ahead = Lookahead[PreparedDelivery]()
        self._starting: dict[tuple[int, bool], asyncio.Task[bool]] = {}
        """At most one batch for each priority, of small deliveries and of large ones."""
        self._recheck_seconds = RECHECK_SECONDS

    def accept(self, due: Due) -> None:
        self._unrouted.append(due)
        self._slots.changed.set()

    @property
    def has_news(self) -> bool:
        return bool(self._unrouted)

    def backlog(self, priority: int) -> int:
        return self._queue.count(priority)

    def is_busy(self, due: Due) -> bool:
        """Whether it has deliveries of the same line."""
        return self._queue.waiting(due.priority, due.producer)

    async def work_off(self) -> None:
        """Returns when nothing is left, or after `runtime.stopping`."""
        while (self._unrouted or self._queue or self._starting) and not self._runtime.stopping.is_set():
            self._slots.changed.clear()
            try:
                if not await self.run_once() and (self._queue or self._starting):
                    await wait_for_event(self._slots.changed, self._recheck_seconds)
            except Exception as error:
                log.warning("claim_failed", channel=self._channel.name, provider=self._name, **describe_error(error))
                await wait_for_event(self._runtime.stopping, RECHECK_SECONDS)
        await self.settle()

    async def settle(self) -> None:
        """Waits for the batches that are still being claimed."""
        while self._starting:
            await asyncio.wait(self._starting.values())

    async def run_once(self) -> bool:
        """Start as many attempts as there is room for. False when there was none."""
        if self._runtime.unfit:
            self._schedulers.forget([*self._unrouted, *self._queue.empty()])
            self._unrouted = []
            return False
        if not (batches := await self._next_batches()):
            return False
        done, _ = await asyncio.wait([self._start(batch) for batch in batches], timeout=BATCH_PATIENCE_SECONDS)
        if done and not any(task.result() for task in done):
            # The slots that they gave back are no reason to try again at once.
            await wait_for_event(self._runtime.stopping, self._recheck_seconds)
        elif self._channel.prepares_ahead and self._queue and not (self._ahead or self._quota(batches[0].via).limits):
            # Whatever fails here fails again at its turn, where it is dealt with.
            with suppress(Exception):
                await self._look_ahead()
        return True

    async def _next_batches(self) -> list[Batch[PreparedDelivery]]:
        accounts = self._ahead.accounts(self._sender.failure_count)
        if accounts and all(due.destination == self._name and not due.delayed for due in self._unrouted):
            unrouted, self._unrouted = self._unrouted, []
            self._schedulers.forget([due for due in unrouted if not self._queue.add(due)])
            return self._pick(accounts, Permits(self._quota(accounts.destinations[self._name])))
        async with self._runtime.database.autocommit() as connection:
            accounts = await read_accounts(connection, self._channel)
            via = accounts.destinations.get(self._name) or Destination(self._name, enabled=False)
            self._recheck_seconds = SLICE_SECONDS[SECOND] if via.max_per_second else RECHECK_SECONDS
            permits = await self._quota(via).permits(connection)
            probe = await self._route(connection, accounts, partial(self._has_room, via, permits))
            if probe:
                due, candidate = probe
                return [Batch(accounts, via, {due: self._slots.take(due.priority, due.size)}, probe=candidate)]
            if not accounts.condition(self._name).usable:
                return []
            if permits.count(Lane.URGENT) and self._are_scarce(permits) and await self._ask_database(connection):
                await self._route(connection, accounts, lambda _: False)
        return self._pick(accounts, permits)

    def _quota(self, via: Destination) -> Quota:
        return Quota.of(self._channel.name, via)

    def _are_scarce(self, permits: Permits) -> bool:
        return permits.count(Lane.BULK) < len(self._queue)

    async def _ask_database(self, connection: AsyncConnection) -> int:
        """The delivery that should have the next permit may have been announced to another replica."""
        heads = await find_heads(connection, self._channel.name, self._name, list(Priority), SMALLEST_SHARE)
        return self._schedulers.offer(due for due, _ in heads if not self.is_busy(due))

    async def _route(
        self, connection: AsyncConnection, accounts: AccountStates, has_room: Callable[[Due], bool]
    ) -> tuple[Due, Candidate] | None:
        """Queues what this account is to take, and hands on what another is. Returns the probe, if there is one."""
        conditions = {name: accounts.condition(name) for name in accounts.destinations}
        # A delivery that was passed on may have to go back, so a fallback routes its queue again every second.
        backs_up = any(one.fallback == self._name for one in accounts.destinations.values())
        second = int(time.monotonic()) if backs_up and sum(one.usable for one in conditions.values()) > 1 else None
        standing = (accounts.destinations, [one.usable or one for one in conditions.values()], second)
        if standing != self._routed_for or not accounts.condition(self._name).usable:
            self._unrouted[:0] = self._queue.empty()
            self._routed_for = standing
        unrouted, self._unrouted = list(filter(self._schedulers.holds, self._unrouted)), []
        try:
            routes = await find_routes(connection, self._channel, accounts, self._name, unrouted, has_room)
        except Exception:
            self._schedulers.forget(unrouted)
            raise
        for due in unrouted:
            name = routes.accounts.get(due.id)
            if name and name != self._name:
                self._schedulers.hand_to(name, due)
            elif not (name and self._queue.add(due)) and not (routes.probe and routes.probe[0] is due):
                self._schedulers.forget([due])
        return routes.probe

    def _pick(self, accounts: AccountStates, permits: Permits) -> list[Batch[PreparedDelivery]]:
        via, scarce = accounts.destinations[self._name], self._are_scarce(permits)
        bulk_waits = self._queue.waiting(Priority.BULK) and not scarce
        batches: dict[tuple[int, bool], Batch[PreparedDelivery]] = {}
        for priority in filter(self._queue.waiting, Priority):
            room = self._slots.room(priority, via.max_connections, bulk_waits=bulk_waits)
            if priority > Priority.SECURITY and self._ahead:
                # A few more would need a load of their own, just before the next lot is loaded.
                room = min(room, len(self._ahead))
            for due in self._take(priority, min(room, permits.count(priority.lane))):
                if (kind := _kind(due)) not in batches:
                    batches[kind] = Batch(accounts, via)
                batches[kind].slots[due] = self._slots.take(priority, due.size)
            if scarce:
                # A lower priority must not take the permits that this one is waiting for.
                break
        for batch in batches.values():
            batch.prepared = self._ahead.take({due.id: due.attempt for due in batch.slots})
        return list(batches.values())

    def _take(self, priority: Priority, count: float) -> Iterator[Due]:
        while count > 0 and (due := self._queue.take(priority, self._may_start)):
            if self._schedulers.holds(due):
                count -= 1
                yield due

    def _may_start(self, due: Due) -> bool:
        fits = due.size <= SMALL_BYTES or self._slots.fits(Priority(due.priority), due.size)
        return fits and _kind(due) not in self._starting

    def _has_room(self, via: Destination, permits: Permits, due: Due) -> bool:
        priority = Priority(due.priority)
        room = min(self._slots.room(priority, via.max_connections), permits.count(priority.lane))
        return room > 0 and self._may_start(due)

    def _start(self, batch: Batch[PreparedDelivery]) -> asyncio.Task[bool]:
        kind = _kind(next(iter(batch.slots)))
        task = self._starting[kind] = asyncio.create_task(self._claim(kind, batch))
        return task

    async def _claim(self, kind: tuple[int, bool], batch: Batch[PreparedDelivery]) -> bool:
        """False if nothing came of it."""
        put_off: list[Due] = []
        try:
            put_off = await self._claimer.start(batch)
            return len(put_off) < len(batch.slots)
        except Exception as error:
            log.warning("claim_failed", channel=self._channel.name, provider=self._name, **describe_error(error))
            put_off = list(batch.slots)
            return False
        finally:
            del self._starting[kind]
            self._slots.changed.set()
            self._schedulers.forget(due for due in batch.slots if due not in put_off)
            for due in reversed(put_off):
                self._queue.put_back(due)

    async def _look_ahead(self) -> None:
        read_at, failure_count = time.monotonic(), self._sender.failure_count
        coming = {due.id: due.attempt for due in self._queue.coming(self._ahead.reach)}
        async with self._runtime.database.autocommit() as connection:
            accounts = await read_accounts(connection, self._channel)
            if coming and accounts.condition(self._name).usable:
                parcels = await self._channel.prepare_ahead(connection, list(coming), self._name)
                self._ahead.fill(
                    accounts, {(id, coming[id]): one for id, one in parcels.items()}, read_at, failure_count
                )


def _kind(due: Due) -> tuple[int, bool]:
    return due.priority, due.size > SMALL_BYTES
