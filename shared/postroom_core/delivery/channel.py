"""The interface that a channel implements so that the engine can prepare, send and record its deliveries."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.model import State
from postroom_core.delivery.outcome import Outcome
from postroom_core.delivery.retries import RetryPolicy

PreparedDelivery = TypeVar("PreparedDelivery")


@dataclass(frozen=True, slots=True)
class Destination:
    """An account as the engine sees it. Connections, rate limits, health and failover are kept per destination."""

    name: str
    max_connections: int = 20
    max_per_second: int | None = None
    max_per_minute: int | None = None
    max_per_day: int | None = None
    fallback: str | None = None
    enabled: bool = True
    tracks_health: bool = True
    """False if one failure says nothing about the next delivery, as with work inside the database."""
    counts_recipients: Collection[int] = ()
    """The windows, in seconds, whose limits count recipients instead of deliveries."""
    default_sender: int | None = None
    """The `short_hash` of the account's default From address."""
    part_of: str | None = None
    """The account that this destination is one part of. Its parts share its rate limits, but fail separately."""


@dataclass(frozen=True, slots=True)
class Finish:
    """`prepare` returns this when nothing is left to send. The delivery ends in `state` without an attempt."""

    state: State
    reason: str | None = None
    """A code for the channel's `record` to store."""


@dataclass(frozen=True, slots=True)
class Postpone:
    """`prepare` returns this when the delivery must wait. That costs no attempt."""

    seconds: float


@dataclass(frozen=True, slots=True)
class DeliveryResult(Generic[PreparedDelivery]):
    id: int
    state: State | None
    """The delivery's new state. It is None if this result came late, and a newer attempt had taken over."""
    outcome: Outcome | None = None
    """It is None if no attempt has just ended: after a `Finish`, an expiry, or a refusal that has become final."""
    prepared: PreparedDelivery | None = None
    """It is None unless this process called `send`."""
    reason: str | None = None
    """The reason from the `Finish` that ended the delivery."""


class Channel(ABC, Generic[PreparedDelivery]):
    """An accepted delivery ends as SENT, a permanent failure as DEAD_LETTER, and a bad recipient as SUPPRESSED."""

    name: str
    prepares_ahead = False
    retry_policy: RetryPolicy | None = None
    """With None, POSTROOM_RETRY_SECONDS and POSTROOM_MAX_ATTEMPTS apply."""

    @abstractmethod
    async def destinations(self, connection: AsyncConnection) -> Mapping[str, Destination]:
        """The engine calls this before every claim. Deliveries wait while their destination is missing or disabled."""

    async def carriers(self, connection: AsyncConnection, ids: Collection[int]) -> Mapping[int, Collection[str]]:
        """Returns the destinations that may carry each delivery. Any of them may carry a delivery that is left out."""
        return {}

    @abstractmethod
    async def prepare(
        self, connection: AsyncConnection, ids: Sequence[int], destination: str
    ) -> Mapping[int, PreparedDelivery | Finish | Postpone | Outcome]:
        """Loads everything needed to send these deliveries through `destination`, which may be a fallback.

        It runs just before the claim and outside a transaction, so another dispatcher may still win the claim.
        A delivery spends an attempt if it is left out, is given an `Outcome`, or makes this method raise.
        It only waits if the error is a database outage or a missing encryption key.
        """

    async def prepare_ahead(
        self, connection: AsyncConnection, ids: Sequence[int], destination: str
    ) -> Mapping[int, PreparedDelivery]:
        """Prepares only the deliveries that are small and ready. The engine calls it if `prepares_ahead` is set."""
        return {}

    def recipient_count(self, prepared: PreparedDelivery) -> int:
        return 1

    def records_success(self, prepared: PreparedDelivery, outcome: Outcome) -> bool:
        """Whether `record` has anything to write for this accepted attempt. If not, the engine saves a transaction."""
        return True

    @abstractmethod
    async def send(self, prepared: PreparedDelivery) -> Outcome:
        """Tries once, within a bounded time. The outcome's `detail` is stored as it is, so scrub it first."""

    async def record(self, connection: AsyncConnection, results: Sequence[DeliveryResult[PreparedDelivery]]) -> None:
        """Updates the channel's own rows, in the transaction that changed the deliveries' states."""

    async def revive(self, connection: AsyncConnection, ids: Sequence[int]) -> Collection[int]:
        """Undoes `record` for dead letters that were their account's fault. Returns those that can be sent again."""
        return ids

    async def health_changed(self, connection: AsyncConnection, destination: str, healthy: bool) -> None:
        """The engine calls this in the transaction that marks `destination` as unhealthy or as recovered."""

    async def close(self) -> None:
        """Releases connections. It is never called while a send is running."""
