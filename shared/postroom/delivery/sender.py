"""Runs one channel's claimed attempts, in tasks that nothing on the broker's side can cancel."""

import asyncio
import math
import time
from collections import defaultdict
from typing import Generic

from prometheus_client import Histogram

from postroom.credentials import CredentialError
from postroom.delivery import transitions
from postroom.delivery.attempt import Attempt
from postroom.delivery.channel import Channel, Destination, Parcel
from postroom.delivery.outcome import Outcome, Verdict
from postroom.delivery.quota import DailyCharge
from postroom.delivery.recorder import Recorder
from postroom.delivery.retries import EngineSettings
from postroom.delivery.slots import Slot, Slots
from postroom.delivery.transitions import Claim
from postroom.logs import describe, log
from postroom.service.runtime import Runtime

# Beyond SMTP's ten minutes for the final reply. A send that hangs must not renew its lease for ever.
SEND_LIMIT_SECONDS = 900

SEND_SECONDS = Histogram(
    "postroom_send_seconds",
    "How long the other side took",
    ["channel", "provider"],
    buckets=(0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120),
)


class Sender(Generic[Parcel]):
    def __init__(self, runtime: Runtime, channel: Channel[Parcel]) -> None:
        self._runtime = runtime
        self.channel = channel
        self.settings = runtime.settings(EngineSettings)
        self.recorder = Recorder(runtime, channel)
        self.slots: dict[str, Slots] = defaultdict(Slots)
        self.setbacks = 0
        """How many attempts have been recorded that were not accepted."""
        self._running: dict[Claim, asyncio.Task[None]] = {}

    def start(
        self,
        claim: Claim,
        parcel: Parcel | Outcome,
        via: Destination,
        slot: Slot,
        probe: bool,
        charge: DailyCharge | None,
    ) -> None:
        """Takes over the slot. Given an outcome in place of a parcel, it records that and sends nothing."""
        self._running[claim] = asyncio.create_task(self._attempt(claim, parcel, via, slot, probe, charge))

    async def _attempt(
        self,
        claim: Claim,
        parcel: Parcel | Outcome,
        via: Destination,
        slot: Slot,
        probe: bool,
        charge: DailyCharge | None,
    ) -> None:
        try:
            if isinstance(parcel, Outcome):
                attempt: Attempt[Parcel] = Attempt(claim, via, parcel, charge=charge)
            else:
                started = slot.waiting_since = time.monotonic()
                slot.sending = True
                outcome = await self._send(claim, parcel)
                attempt = Attempt(claim, via, outcome, parcel, probe, time.monotonic() - started, charge)
                SEND_SECONDS.labels(self.channel.name, via.name).observe(attempt.seconds)
                slot.waiting_since = math.inf
            await self.recorder.record(attempt)
            self.setbacks += attempt.outcome.verdict is not Verdict.ACCEPTED
        except Exception as error:
            log.error("result_not_recorded", channel=self.channel.name, delivery_id=claim.id, **describe(error))
        finally:
            # Only now, so that a crash can repeat no more deliveries than there are connections.
            self.slots[via.name].release(slot)
            del self._running[claim]

    async def _send(self, claim: Claim, parcel: Parcel) -> Outcome:
        try:
            async with asyncio.timeout(SEND_LIMIT_SECONDS):
                return await self.channel.send(parcel)
        except CredentialError as error:
            return Outcome(Verdict.ACCOUNT_FAULT, "credential", str(error))
        except Exception as error:
            log.error("send_crashed", channel=self.channel.name, delivery_id=claim.id, **describe(error))
            return Outcome(Verdict.UNKNOWN, type(error).__name__)

    async def renew_leases(self) -> None:
        if self._running:
            async with self._runtime.database.autocommit() as connection:
                await transitions.renew_if_held(connection, self._running, self.settings.lease_seconds)

    async def drain(self) -> None:
        await asyncio.gather(*self._running.values())
