"""Whether a destination is taking deliveries. All replicas share one view of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.delivery.outcome import Outcome, Verdict
from postroom.delivery.retries import asked_wait

PRODUCERS = "producer"
"""The channel under which producers are paused and held to their quotas, just as destinations are."""

FAILURES_BEFORE_UNHEALTHY = 10
FIRST_PROBE_SECONDS = 1.0
THROTTLE_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class Health:
    paused: bool = False
    failures_in_a_row: int = 0
    unhealthy_since: datetime | None = None
    unhealthy_seconds: float = 0
    held_seconds: float = 0
    """Until the next probe, or the end of a throttle."""
    last_success_at: datetime | None = None
    last_failure_at: datetime | None = None
    last_failure_reason: str | None = None

    @property
    def healthy(self) -> bool:
        return self.unhealthy_since is None


_HEALTH = """
    paused, failures_in_a_row, unhealthy_since,
    CAST(coalesce(extract(epoch FROM clock_timestamp() - unhealthy_since), 0) AS float8),
    CAST(greatest(extract(epoch FROM held_until - clock_timestamp()), 0) AS float8),
    last_success_at, last_failure_at, last_failure_reason
"""
_READ = text(f"SELECT name, {_HEALTH} FROM destination_health WHERE channel = :channel")
_LOCK = text(f"""
    INSERT INTO destination_health (channel, name) VALUES (:channel, :name)
    ON CONFLICT (channel, name) DO UPDATE SET name = excluded.name RETURNING {_HEALTH}
""")
_PAUSE = text("""
    INSERT INTO destination_health (channel, name, paused) VALUES (:channel, :name, :paused)
    ON CONFLICT (channel, name) DO UPDATE SET paused = excluded.paused, held_until = NULL
""")
_HOLD = text("""
    UPDATE destination_health SET held_until = clock_timestamp() + make_interval(secs => :seconds)
    WHERE channel = :channel AND name = :name
""")
_OBSERVE = text("""
    UPDATE destination_health
    SET failures_in_a_row = :failures,
        unhealthy_since = CASE WHEN NOT :healthy THEN coalesce(unhealthy_since, now()) END,
        held_until = clock_timestamp() + make_interval(secs => :held_seconds),
        last_success_at = CASE WHEN :succeeded THEN now() ELSE last_success_at END,
        last_failure_at = CASE WHEN CAST(:reason AS text) IS NULL THEN last_failure_at ELSE now() END,
        last_failure_reason = coalesce(:reason, last_failure_reason)
    WHERE channel = :channel AND name = :name
""")


async def read_health(connection: AsyncConnection, channel: str) -> dict[str, Health]:
    """A destination that is not listed has yet to be used: its health is `Health()`."""
    return {name: Health(*rest) for name, *rest in (await connection.execute(_READ, {"channel": channel})).all()}


async def lock_health(connection: AsyncConnection, channel: str, name: str) -> Health:
    """Replicas take turns from here to the commit. Take it before any delivery's lock."""
    return Health(*(await connection.execute(_LOCK, {"channel": channel, "name": name})).one())


async def set_paused(connection: AsyncConnection, channel: str, name: str, paused: bool) -> None:
    """Resuming also ends any wait, so an unhealthy destination is probed at once."""
    await connection.execute(_PAUSE, {"channel": channel, "name": name, "paused": paused})


async def hold(connection: AsyncConnection, channel: str, name: str, seconds: float) -> None:
    await connection.execute(_HOLD, {"channel": channel, "name": name, "seconds": seconds})


async def observe(
    connection: AsyncConnection, channel: str, name: str, outcomes: Sequence[Outcome], longest_probe_wait: float
) -> tuple[bool, bool]:
    """Fold outcomes, in the order they came, into the destination's health. Returns healthy before and after."""
    before = await lock_health(connection, channel, name)
    healthy, failures, succeeded, reason = before.healthy, before.failures_in_a_row, False, None
    held_seconds = before.held_seconds if healthy else 0
    # Waiting for as long as it has been down doubles the gap between probes.
    probe_wait = min(max(before.unhealthy_seconds, FIRST_PROBE_SECONDS), longest_probe_wait)
    for outcome in outcomes:
        if outcome.verdict is Verdict.THROTTLED:
            held_seconds = max(held_seconds, asked_wait(outcome) or THROTTLE_SECONDS)
        elif outcome.verdict is Verdict.ACCOUNT_FAULT or (
            outcome.verdict in (Verdict.TRANSIENT, Verdict.UNKNOWN) and not outcome.recipients
        ):
            failures += 1
            reason = f"{outcome.code} {outcome.detail}".strip() or outcome.verdict.value
            if outcome.verdict is Verdict.ACCOUNT_FAULT or failures >= FAILURES_BEFORE_UNHEALTHY or not healthy:
                healthy, held_seconds = False, max(probe_wait, min(asked_wait(outcome), longest_probe_wait))
        elif outcome.verdict is not Verdict.PERMANENT or outcome.recipients:
            # An answer about one recipient also shows that the destination works.
            held_seconds = held_seconds if healthy else 0
            healthy, failures, succeeded = True, 0, True
    values = {"failures": failures, "healthy": healthy, "held_seconds": held_seconds, "succeeded": succeeded}
    await connection.execute(_OBSERVE, {"channel": channel, "name": name, "reason": reason, **values})
    return before.healthy, healthy
