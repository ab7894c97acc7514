"""The announced deliveries of one channel, destination and lane, waiting for a connection and a permit."""

import asyncio
import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Generic

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.choices import Lane
from postroom.database import is_outage
from postroom.delivery import health, transitions
from postroom.delivery.channel import Finish, Parcel, Postpone, Settled
from postroom.delivery.due_events import ANNOUNCE_WINDOW
from postroom.delivery.lookahead import Lookahead
from postroom.delivery.outcome import Outcome, Verdict
from postroom.delivery.quota import Quota
from postroom.delivery.routing import Route, find_route
from postroom.delivery.sender import Sender
from postroom.delivery.transitions import Claim
from postroom.grouping import isolating
from postroom.logs import describe, log
from postroom.service.loops import wait_for_event
from postroom.service.runtime import Runtime

RECHECK_SECONDS = 0.5
WORKER = f"{socket.gethostname()}:{os.getpid()}"


class Line(Generic[Parcel]):
    """Each line moves by itself, so a slow or limited destination holds up no other.

    What it holds is only a hint. Whatever it drops, or loses in a crash, the relay announces again.
    """

    def __init__(self, runtime: Runtime, sender: Sender[Parcel], destination: str, lane: Lane) -> None:
        self._runtime = runtime
        self._sender = sender
        self._channel = sender.channel
        self._destination = destination
        self._lane = lane
        self._announced: dict[int, int] = {}
        self._ahead = Lookahead[Parcel]()
        self._slot_freed = asyncio.Event()

    def offer(self, deliveries: Iterable[tuple[int, int]]) -> None:
        if len(self._announced) < 2 * ANNOUNCE_WINDOW:
            for delivery_id, attempt in deliveries:
                self._announced[delivery_id] = max(attempt, self._announced.get(delivery_id, 0))

    async def work_off(self) -> None:
        while self._announced and not self._runtime.stopping.is_set():
            self._slot_freed.clear()
            try:
                moved = await self.run_once()
            except Exception as error:
                log.warning("claim_failed", channel=self._channel.name, provider=self._destination, **describe(error))
                moved = False
            if not moved:
                await wait_for_event(self._slot_freed, RECHECK_SECONDS)

    async def run_once(self) -> bool:
        """Start as many attempts as there is room for. False when there was none."""
        if route := self._ahead.route(self._sender.setbacks):
            quota, wanted = self._quota(route), len(self._ahead)
        else:
            async with self._runtime.database.autocommit() as connection:
                if not (route := await self._find_route(connection)):
                    return False
                quota = self._quota(route)
                wanted = await quota.permits(connection, self._lane, 1 if route.probe else len(self._announced))
        slots = self._sender.slots[route.via.name]
        unused = taken = slots.take(self._lane, wanted, route.via.max_connections, self._slot_freed)
        if not taken:
            return False
        try:
            batch = dict(islice(self._announced.items(), taken))
            parcels: dict[int, Parcel | Outcome] = {**self._ahead.take(batch)}
            if unprepared := {id: attempt for id, attempt in batch.items() if id not in parcels}:
                parcels |= await self._prepare(unprepared, route)
            claims, without_permit = await self._claim({id: batch[id] for id in parcels}, route, quota)
            for claim in claims:
                self._sender.start(claim, parcels[claim.id], route, self._lane)
                unused -= 1
        finally:
            slots.release(self._lane, unused)
        for delivery_id, attempt in batch.items():
            if delivery_id not in without_permit and self._announced[delivery_id] == attempt:
                del self._announced[delivery_id]
        if self._channel.prepares_ahead and self._announced and not (self._ahead or route.probe or quota.limits):
            # Whatever fails here fails again at its turn, where it is dealt with.
            with suppress(Exception):
                await self._look_ahead()
        return len(without_permit) < len(batch)

    async def _find_route(self, connection: AsyncConnection) -> Route | None:
        destinations = await self._channel.destinations(connection)
        return find_route(self._destination, destinations, await health.read_health(connection, self._channel.name))

    def _quota(self, route: Route) -> Quota:
        return Quota(self._channel.name, route.via.name, route.via.max_per_minute, route.via.max_per_day)

    async def _look_ahead(self) -> None:
        read_at, setbacks = time.monotonic(), self._sender.setbacks
        coming = dict(islice(self._announced.items(), self._ahead.reach))
        async with self._runtime.database.autocommit() as connection:
            if (route := await self._find_route(connection)) and not (route.probe or self._quota(route).limits):
                parcels = await self._channel.prepare_ahead(connection, list(coming), route.via.name)
                self._ahead.fill(route, {(id, coming[id]): one for id, one in parcels.items()}, read_at, setbacks)

    async def _prepare(self, batch: Mapping[int, int], route: Route) -> dict[int, Parcel | Outcome]:
        """What is to be claimed. The rest is finished or postponed here."""

        async def load(ids: Sequence[int]) -> list[Parcel | Finish | Postpone | Outcome]:
            async with self._runtime.database.autocommit() as connection:
                prepared = await self._channel.prepare(connection, ids, route.via.name)
            return [prepared.get(id) or Outcome(Verdict.TRANSIENT, "not_found") for id in ids]

        parcels: dict[int, Parcel | Outcome] = {}
        set_aside: dict[Finish | Postpone, dict[int, int]] = defaultdict(dict)
        for delivery_id, prepared in zip(batch, await isolating(load, list(batch)), strict=True):
            if isinstance(prepared, Finish | Postpone):
                set_aside[prepared][delivery_id] = batch[delivery_id]
            elif not isinstance(prepared, Exception):
                parcels[delivery_id] = prepared
            elif is_outage(prepared):
                raise prepared
            else:
                # As an attempt it shows in the message's history, and ends as a dead letter that can be replayed.
                failure = describe(prepared)
                log.error("prepare_crashed", channel=self._channel.name, delivery_id=delivery_id, **failure)
                parcels[delivery_id] = Outcome(Verdict.TRANSIENT, failure["error"], failure.get("reason", ""))
        for decision, attempts in set_aside.items():
            await self._set_aside(decision, attempts)
        return parcels

    async def _set_aside(self, decision: Finish | Postpone, attempts: Mapping[int, int]) -> None:
        async with self._runtime.database.transaction() as connection:
            if isinstance(decision, Postpone):
                await transitions.postpone_if_due(connection, attempts, decision.seconds)
            elif finished := await transitions.finish_if_due(connection, attempts, decision.state):
                await self._channel.record(connection, [Settled(id, decision.state) for id in finished])

    async def _claim(self, attempts: Mapping[int, int], route: Route, quota: Quota) -> tuple[list[Claim], set[int]]:
        """The claims won, and the ids for which another replica took the permit."""
        if not attempts:
            return [], set()
        if not (route.probe or quota.limits):
            async with self._runtime.database.autocommit() as connection:
                return await self._claim_all(connection, attempts, route), set()
        async with self._runtime.database.transaction() as connection:
            state = await health.lock_health(connection, self._channel.name, route.via.name)
            permits = 0 if state.held_seconds else await quota.permits(connection, self._lane, len(attempts))
            permitted = dict(islice(attempts.items(), permits))
            claims = await self._claim_all(connection, permitted, route)
            await quota.charge(connection, len(claims))
            if route.probe and claims:
                # The probe's result sets the next one's time; this covers a prober that dies.
                await health.hold(connection, self._channel.name, route.via.name, self._sender.settings.lease_seconds)
        return claims, attempts.keys() - permitted.keys()

    async def _claim_all(self, connection: AsyncConnection, attempts: Mapping[int, int], route: Route) -> list[Claim]:
        lease_seconds = self._sender.settings.lease_seconds
        return await transitions.claim_if_due(
            connection, attempts, worker=WORKER, provider=route.via.name, lease_seconds=lease_seconds
        )
