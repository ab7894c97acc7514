"""What the engine asks of a channel: to prepare, send and record."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.outcome import Outcome
from postroom_core.delivery.retries import RetryPolicy
from postroom_core.delivery.states import State

PreparedDelivery = TypeVar("PreparedDelivery")


@dataclass(frozen=True, slots=True)
class Destination:
    """A provider, an endpoint or an account: the unit of connections, rate limits, health and failover."""

    name: str
    max_connections: int = 20
    max_per_minute: int | None = None
    max_per_day: int | None = None
    fallback: str | None = None
    enabled: bool = True
    tracks_health: bool = True
    """False where failures say nothing about the next delivery, as for work inside the database."""
    max_per_second: int | None = None
    counts_recipients: Collection[int] = ()
    """The limits, by their windows in seconds, that count each recipient and not each delivery."""
    default_sender: int | None = None
    """Its `short_hash`."""
    part_of: str | None = None
    """An account whose parts can fail one by one. They share its rate limits, and it is healthy if all of them are."""


@dataclass(frozen=True, slots=True)
class Finish:
    """From `prepare`: nothing is left to send, so the delivery ends in `state` without an attempt."""

    state: State
    reason: str | None = None
    """A code for the channel's `record` to store."""


@dataclass(frozen=True, slots=True)
class Postpone:
    """From `prepare`: not now. It costs no attempt."""

    seconds: float


@dataclass(frozen=True, slots=True)
class DeliveryResult(Generic[PreparedDelivery]):
    id: int
    state: State | None
    """The state just entered; None when a late result lost to a newer attempt and moved nothing."""
    outcome: Outcome | None = None
    """None when no attempt has just ended: `Finish`, expiry, or a refusal that was in doubt until now."""
    parcel: PreparedDelivery | None = None
    """None unless this process called `send`."""
    reason: str | None = None
    """That of its `Finish`."""


class Channel(ABC, Generic[PreparedDelivery]):
    """Outcomes end a delivery thus: accepted is SENT, permanent is DEAD_LETTER, bad recipient is SUPPRESSED."""

    name: str
    prepares_ahead = False
    retry_policy: RetryPolicy | None = None
    """None follows POSTROOM_RETRY_SECONDS and POSTROOM_MAX_ATTEMPTS."""

    @abstractmethod
    async def destinations(self, connection: AsyncConnection) -> Mapping[str, Destination]:
        """Asked before every claim. Deliveries to a name that is missing or disabled wait."""

    async def carriers(self, connection: AsyncConnection, ids: Collection[int]) -> Mapping[int, Collection[str]]:
        """The destinations that may carry each of these. Any may carry one that is left out."""
        return {}

    @abstractmethod
    async def prepare(
        self, connection: AsyncConnection, ids: Sequence[int], destination: str
    ) -> Mapping[int, PreparedDelivery | Finish | Postpone | Outcome]:
        """Load what is needed to send these through `destination`, which may be their own one's fallback.

        It runs just before the claim, outside a transaction, also for ids whose claim will be lost. An id that is
        left out, that makes this raise, or that is given an outcome spends an attempt.
        """

    async def prepare_ahead(
        self, connection: AsyncConnection, ids: Sequence[int], destination: str
    ) -> Mapping[int, PreparedDelivery]:
        """As `prepare`, if `prepares_ahead`, but only those that are small and ready to go."""
        return {}

    def recipient_count(self, parcel: PreparedDelivery) -> int:
        return 1

    def records_success(self, parcel: PreparedDelivery, outcome: Outcome) -> bool:
        """False if `record` would write nothing for this accepted attempt, which then needs no transaction."""
        return True

    @abstractmethod
    async def send(self, parcel: PreparedDelivery) -> Outcome:
        """Try once, within a bounded time. The outcome's `detail` is stored as it is, so scrub it first."""

    async def record(self, connection: AsyncConnection, settled: Sequence[DeliveryResult[PreparedDelivery]]) -> None:
        """Write what follows from these, in the transaction that moved them."""

    async def revive(self, connection: AsyncConnection, ids: Sequence[int]) -> Collection[int]:
        """These were refused by their account's fault. Undo what `record` wrote, and return those that can go again."""
        return ids

    async def health_changed(self, connection: AsyncConnection, destination: str, healthy: bool) -> None:
        """Called in the transaction that found `destination` unhealthy, or recovered."""

    async def close(self) -> None:
        """Release connections. No send is running."""
