"""Rate limits that hold across replicas, in any window of their length.

Use is counted in slices of time, and a slice counts until all of it has left the window. That errs on the safe
side by at most one slice, and the number of rows depends on the window alone, never on the volume.
"""

import math
from dataclasses import dataclass

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.choices import Lane

MINUTE = 60
DAY = 86400
_SLICE_SECONDS = {MINUTE: 1, DAY: 600}
# A request reaches the provider a moment after its permit, and not always the same moment.
_TRANSIT_SECONDS = 2
URGENT_SHARE = 0.1

_USED = text("""
    SELECT window_seconds, sum(used) FROM destination_usage
    WHERE channel = :channel AND name = :name AND counts_until > clock_timestamp() GROUP BY window_seconds
""")
_CHARGE = text("""
    WITH forgotten AS (
        DELETE FROM destination_usage WHERE channel = :channel AND name = :name AND counts_until < now()
    )
    INSERT INTO destination_usage (channel, name, window_seconds, counts_until, used)
    SELECT :channel, :name, length,
           to_timestamp(ceil(extract(epoch FROM clock_timestamp()) / slice) * slice + length + :transit), :count
    FROM unnest(CAST(:windows AS int[]), CAST(:slices AS int[])) AS counted (length, slice)
    ON CONFLICT (channel, name, window_seconds, counts_until) DO UPDATE SET used = destination_usage.used + :count
""")


def kept_for_urgent(limit: int, lane: Lane) -> int:
    return min(math.ceil(limit * URGENT_SHARE), limit - 1) if lane is Lane.BULK else 0


@dataclass(frozen=True, slots=True)
class Quota:
    """To spend it, hold `health.lock_health` for the same name from `permits` to `charge`."""

    channel: str
    name: str
    per_minute: int | None
    per_day: int | None

    @property
    def limits(self) -> dict[int, int]:
        return {window: limit for window, limit in ((MINUTE, self.per_minute), (DAY, self.per_day)) if limit}

    async def left(self, connection: AsyncConnection) -> dict[int, int]:
        """By the window's length in seconds."""
        rows = await connection.execute(_USED, {"channel": self.channel, "name": self.name})
        used: dict[int, int] = dict(rows.all())
        return {window: max(limit - used.get(window, 0), 0) for window, limit in self.limits.items()}

    async def permits(self, connection: AsyncConnection, lane: Lane, wanted: int) -> int:
        if not self.limits:
            return wanted
        for window, left in (await self.left(connection)).items():
            wanted = min(wanted, max(left - kept_for_urgent(self.limits[window], lane), 0))
        return wanted

    async def charge(self, connection: AsyncConnection, count: int) -> None:
        if count and self.limits:
            windows = {"windows": list(self.limits), "slices": [_SLICE_SECONDS[window] for window in self.limits]}
            await connection.execute(
                _CHARGE,
                {"channel": self.channel, "name": self.name, "count": count, "transit": _TRANSIT_SECONDS, **windows},
            )
