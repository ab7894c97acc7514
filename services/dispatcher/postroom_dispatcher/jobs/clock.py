"""A user's wall clock: when their quiet hours end and their digests close."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from postroom_core.notifications.topics import DigestPeriod

_MINUTE = timedelta(minutes=1)


def _moments(wall: datetime, zone: ZoneInfo) -> list[datetime]:
    """When the clock shows `wall`: twice if it is set back over it. If it skips it, the moment of the jump."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    if first <= second:
        return [first, second]
    while second.astimezone(zone).replace(tzinfo=None) < wall:
        second += _MINUTE
    return [second]


def _next(now: datetime, zone: ZoneInfo, at: time, *, once_a_day: bool) -> datetime:
    day = now.astimezone(zone).date()
    while True:
        for moment in _moments(datetime.combine(day, at), zone)[: 1 if once_a_day else None]:
            if moment > now:
                return moment
        day += timedelta(days=1)


def quiet_until(now: datetime, zone: ZoneInfo, start: time, end: time) -> datetime | None:
    """None outside the quiet hours."""
    wall = now.astimezone(zone).time()
    quiet = start <= wall < end if start < end else wall >= start or wall < end
    return _next(now, zone, end, once_a_day=False) if quiet else None


def digest_closes(now: datetime, zone: ZoneInfo, period: DigestPeriod, daily_at: time) -> datetime:
    if period is DigestPeriod.DAILY:
        return _next(now, zone, daily_at, once_a_day=True)
    # The hour is the user's: in India it ends at half past by UTC.
    return now.astimezone(UTC).replace(second=0, microsecond=0) + (60 - now.astimezone(zone).minute) * _MINUTE
