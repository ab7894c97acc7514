"""Times as operators type them."""

from datetime import UTC, datetime


def read_moment(typed: str) -> datetime:
    """UTC unless it has an offset. Other spellings raise ValueError, since 01/02/2030 is two different days."""
    try:
        moment = datetime.fromisoformat(typed.strip().upper().removesuffix("UTC").rstrip())
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError("must be like 2030-03-14 or 2030-03-14T09:00:00+05:30") from None
