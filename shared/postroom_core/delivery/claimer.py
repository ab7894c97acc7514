"""Turns a batch of due deliveries into running attempts: prepares them, takes their permits and claims them."""

import os
import socket
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery import health, transitions
from postroom_core.delivery.channel import DeliveryResult, Destination, Finish, Postpone, PreparedDelivery
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.priority import Priority
from postroom_core.delivery.quota import DAY, SLICE_SECONDS, DailyCharge, Quota
from postroom_core.delivery.routing import AccountStates, Candidate
from postroom_core.delivery.sender import Sender
from postroom_core.delivery.slots import Slot
from postroom_core.delivery.transitions import Claim
from postroom_core.delivery.waiting import Due
from postroom_core.runtime.database import is_outage
from postroom_core.runtime.group_commit import bisect_failures
from postroom_core.runtime.keyring import UnknownKeyError
from postroom_core.runtime.logs import describe_error, log
from postroom_core.runtime.resources import Runtime

WORKER = f"{socket.gethostname()}:{os.getpid()}"
# Soon, as another replica may have the key.
_WITHOUT_KEY = Postpone(5)


@dataclass(slots=True)
class Batch(Generic[PreparedDelivery]):
    """Deliveries of one priority, each with the slot that has been taken for it."""

    accounts: AccountStates
    via: Destination
    slots: dict[Due, Slot] = field(default_factory=dict)
    prepared: Mapping[int, PreparedDelivery] = field(default_factory=dict)
    probe: Candidate | None = None
    """Given if the batch is one try of an account that is not usable. The claim checks that this may still probe."""


@dataclass(slots=True)
class _Claimed:
    claims: Sequence[Claim] = ()
    charges: Mapping[int, DailyCharge] = field(default_factory=dict)
    put_off: Sequence[int] = ()
    """The ids for which there was no permit after all."""


class Claimer(Generic[PreparedDelivery]):
    def __init__(self, runtime: Runtime, sender: Sender[PreparedDelivery]) -> None:
        self._database = runtime.database
        self._sender = sender
        self._channel = sender.channel

    async def start(self, batch: Batch[PreparedDelivery]) -> list[Due]:
        """Gives back the slots that it does not use. Returns the deliveries that are still waiting for a permit."""
        by_id, unused = {due.id: due for due in batch.slots}, dict(batch.slots)
        try:
            parcels: dict[int, PreparedDelivery | Outcome] = {**batch.prepared}
            if unprepared := {id: due.attempt for id, due in by_id.items() if id not in parcels}:
                parcels |= await self._prepare(unprepared, batch.via)
            ready = [due for id, due in by_id.items() if id in parcels]
            claimed = await self._claim(batch, ready, parcels) if ready else _Claimed()
            for claim in claimed.claims:
                slot, charge = unused.pop(by_id[claim.id]), claimed.charges.get(claim.id)
                self._sender.start(claim, parcels[claim.id], batch.via, slot, batch.probe is not None, charge)
            return [by_id[id] for id in claimed.put_off]
        finally:
            for slot in unused.values():
                self._sender.slots[batch.via.name].release(slot)

    async def _prepare(self, attempts: Mapping[int, int], via: Destination) -> dict[int, PreparedDelivery | Outcome]:
        """What is to be claimed. The rest is finished or postponed here."""

        async def load(ids: Sequence[int]) -> list[PreparedDelivery | Finish | Postpone | Outcome]:
            async with self._database.autocommit() as connection:
                prepared = await self._channel.prepare(connection, ids, via.name)
            return [prepared.get(id) or Outcome(Verdict.TRANSIENT, "not_found") for id in ids]

        parcels: dict[int, PreparedDelivery | Outcome] = {}
        set_aside: dict[Finish | Postpone, dict[int, int]] = defaultdict(dict)
        for delivery_id, prepared in zip(attempts, await bisect_failures(load, list(attempts)), strict=True):
            if isinstance(prepared, Finish | Postpone):
                set_aside[prepared][delivery_id] = attempts[delivery_id]
            elif not isinstance(prepared, Exception):
                parcels[delivery_id] = prepared
            elif is_outage(prepared):
                raise prepared
            elif isinstance(prepared, UnknownKeyError):
                log.warning("key_missing", channel=self._channel.name, delivery_id=delivery_id)
                set_aside[_WITHOUT_KEY][delivery_id] = attempts[delivery_id]
            else:
                # As an attempt it shows in the message's history, and ends as a dead letter that can be replayed.
                failure = describe_error(prepared)
                log.error("prepare_crashed", channel=self._channel.name, delivery_id=delivery_id, **failure)
                parcels[delivery_id] = Outcome(Verdict.TRANSIENT, failure["error"], failure.get("reason", ""))
        for decision, own in set_aside.items():
            await self._set_aside(decision, own)
        return parcels

    async def _set_aside(self, decision: Finish | Postpone, attempts: Mapping[int, int]) -> None:
        async with self._database.transaction() as connection:
            if isinstance(decision, Postpone):
                await transitions.postpone_if_due(connection, attempts, decision.seconds)
            elif finished := await transitions.finish_if_due(connection, attempts, decision.state):
                settled: list[DeliveryResult[PreparedDelivery]] = [
                    DeliveryResult(id, decision.state, reason=decision.reason) for id in finished
                ]
                await self._channel.record(connection, settled)

    async def _claim(
        self, batch: Batch[PreparedDelivery], ready: Sequence[Due], parcels: Mapping[int, PreparedDelivery | Outcome]
    ) -> _Claimed:
        name, quota = batch.via.name, Quota.of(self._channel.name, batch.via)
        if not (batch.probe or quota.limits):
            async with self._database.autocommit() as connection:
                return _Claimed(await self._claim_all(connection, ready, name))
        async with self._database.transaction() as connection:
            if quota.name != name:
                await health.lock_health(connection, self._channel.name, quota.name)
            # Since the batch was routed, another replica may have probed, or a result may have changed the health.
            state = await health.lock_health(connection, self._channel.name, name)
            now = replace(batch.accounts, healths={**batch.accounts.healths, name: state})
            if not (now.condition(name).usable or (batch.probe and now.probe_route(batch.probe) is batch.via)):
                return _Claimed(put_off=[due.id for due in ready])
            recipients = {due.id: self._recipients(parcels[due.id]) for due in ready}
            permitted, put_off = await self._permit(connection, quota, ready, recipients)
            claims = await self._claim_all(connection, permitted, name)
            slices = await quota.charge(connection, len(claims), sum(recipients[claim.id] for claim in claims))
            if batch.probe and claims:
                await health.note_probe(connection, self._channel.name, name, self._sender.settings.lease_seconds)
        charges = {one.id: DailyCharge(quota, slices[DAY], recipients[one.id]) for one in claims if DAY in slices}
        return _Claimed(claims, charges, put_off)

    async def _permit(
        self, connection: AsyncConnection, quota: Quota, ready: Sequence[Due], recipients: Mapping[int, int]
    ) -> tuple[list[Due], list[int]]:
        """A delivery with many recipients keeps its place until it fits, unless that could take the rest of a day."""
        permits, permitted = await quota.permits(connection), []
        for at, due in enumerate(ready):
            lane = Priority(due.priority).lane
            lacking = permits.lacking(lane, recipients[due.id])
            if lacking is None:
                permits.take(recipients[due.id])
                permitted.append(due)
            elif lacking == DAY and permits.lacking(lane) != DAY:
                await transitions.postpone_if_due(connection, {due.id: due.attempt}, SLICE_SECONDS[DAY])
            else:
                return permitted, [one.id for one in ready[at:]]
        return permitted, []

    def _recipients(self, parcel: PreparedDelivery | Outcome) -> int:
        return 1 if isinstance(parcel, Outcome) else self._channel.recipient_count(parcel)

    async def _claim_all(self, connection: AsyncConnection, ready: Sequence[Due], name: str) -> list[Claim]:
        attempts, lease_seconds = {due.id: due.attempt for due in ready}, self._sender.settings.lease_seconds
        return await transitions.claim_if_due(
            connection, attempts, worker=WORKER, provider=name, lease_seconds=lease_seconds
        )
