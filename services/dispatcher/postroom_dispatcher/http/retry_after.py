"""How long the other side asks us to wait."""

from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from time import time


def seconds_to_wait(retry_after: str) -> float | None:
    """From seconds, or from a date as HTTP or ISO 8601 writes it."""
    with suppress(ValueError):
        return max(0, float(retry_after))
    for read_date in (parsedate_to_datetime, datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            return max(0, read_date(retry_after).timestamp() - time())
    return None
