"""Runs one channel's claimed attempts, in tasks that nothing on the broker's side can cancel."""

import asyncio
import time
from collections import defaultdict
from typing import Generic

from prometheus_client import Histogram

from postroom.choices import Lane
from postroom.credentials import CredentialError
from postroom.delivery import transitions
from postroom.delivery.channel import Channel, Parcel
from postroom.delivery.outcome import Outcome, Verdict
from postroom.delivery.recorder import Attempt, Recorder
from postroom.delivery.retries import EngineSettings
from postroom.delivery.routing import Route
from postroom.delivery.slots import Slots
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

    def start(self, claim: Claim, parcel: Parcel | Outcome, route: Route, lane: Lane) -> None:
        """Takes over a slot. Given an outcome in place of a parcel, it records that and sends nothing."""
        self._running[claim] = asyncio.create_task(self._attempt(claim, parcel, route, lane))

    async def _attempt(self, claim: Claim, parcel: Parcel | Outcome, route: Route, lane: Lane) -> None:
        provider = route.via.name
        try:
            if isinstance(parcel, Outcome):
                attempt: Attempt[Parcel] = Attempt(claim, provider, parcel)
            else:
                outcome = await self._send(claim, parcel, provider)
                attempt = Attempt(claim, provider, outcome, parcel, route.via.tracks_health, route.probe)
            await self.recorder.record(attempt)
            self.setbacks += attempt.outcome.verdict is not Verdict.ACCEPTED
        except Exception as error:
            log.error("result_not_recorded", channel=self.channel.name, delivery_id=claim.id, **describe(error))
        finally:
            # Only now, so that a crash can repeat no more deliveries than there are connections.
            self.slots[provider].release(lane)
            del self._running[claim]

    async def _send(self, claim: Claim, parcel: Parcel, provider: str) -> Outcome:
        started = time.monotonic()
        try:
            async with asyncio.timeout(SEND_LIMIT_SECONDS):
                return await self.channel.send(parcel)
        except CredentialError as error:
            return Outcome(Verdict.ACCOUNT_FAULT, "credential", str(error))
        except Exception as error:
            log.error("send_crashed", channel=self.channel.name, delivery_id=claim.id, **describe(error))
            return Outcome(Verdict.UNKNOWN, type(error).__name__)
        finally:
            SEND_SECONDS.labels(self.channel.name, provider).observe(time.monotonic() - started)

    async def renew_leases(self) -> None:
        if self._running:
            async with self._runtime.database.autocommit() as connection:
                await transitions.renew_if_held(connection, self._running, self.settings.lease_seconds)

    async def drain(self) -> None:
        await asyncio.gather(*self._running.values())
