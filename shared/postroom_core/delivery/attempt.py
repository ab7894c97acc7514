"""An attempt that has ended, on its way to being recorded."""

from dataclasses import dataclass
from typing import Generic

from postroom_core.delivery.channel import Destination, PreparedDelivery
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.quota import DailyCharge
from postroom_core.delivery.transitions import Claim


@dataclass(frozen=True, slots=True, eq=False)
class Attempt(Generic[PreparedDelivery]):
    claim: Claim
    account: Destination
    outcome: Outcome
    parcel: PreparedDelivery | None = None
    """None if this process sent nothing."""
    probe: bool = False
    seconds: float = 0
    charge: DailyCharge | None = None

    @property
    def reflects_health(self) -> bool:
        return self.parcel is not None and self.account.tracks_health

    @property
    def is_plain_success(self) -> bool:
        return self.outcome.verdict is Verdict.ACCEPTED and not self.probe
