"""How long things are kept."""

from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator

from postroom_core.runtime.settings import Seconds, Settings

FOREVER = "forever"
_LONGEST = timedelta(days=36_500)


def _counted_in(unit: str) -> BeforeValidator:
    def read(value: str) -> timedelta | None:
        if value.lower() == FOREVER:
            return None
        try:
            period = timedelta(**{unit: float(value)})
        except (ValueError, OverflowError):
            period = timedelta()
        # Elsewhere 0 often means "no limit". Reading it as "at once" would delete everything.
        if not timedelta() < period <= _LONGEST:
            raise ValueError(f"it must be a number of {unit} above 0 and within 100 years, or `{FOREVER}`")
        return period

    return BeforeValidator(read)


Days = Annotated[timedelta | None, _counted_in("days")]
Hours = Annotated[timedelta | None, _counted_in("hours")]


class RetentionSettings(Settings, frozen=True):
    """None is for ever."""

    keep_bodies_days: Days = timedelta(days=30)
    # An hour short of a day, which leaves time for the next pass.
    keep_security_bodies_hours: Hours = timedelta(hours=23)
    keep_messages_days: Days = None
    keep_idempotency_keys_days: Days = timedelta(days=90)
    keep_inbox_payloads_days: Days = timedelta(days=30)
    keep_inbox_days: Days = timedelta(days=90)
    keep_status_events_days: Days = timedelta(days=30)
    keep_refusals_days: Days = timedelta(days=30)
    # Seven years: HIPAA asks for six.
    keep_audit_days: Days = timedelta(days=2557)
    retention_every_seconds: Seconds = 300
