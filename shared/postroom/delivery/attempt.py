"""An attempt that has ended, on its way to being recorded."""

from dataclasses import dataclass
from typing import Generic

from postroom.delivery.channel import Destination, Parcel
from postroom.delivery.outcome import Outcome, Verdict
from postroom.delivery.quota import DailyCharge
from postroom.delivery.transitions import Claim


@dataclass(frozen=True, slots=True, eq=False)
class Attempt(Generic[Parcel]):
    claim: Claim
    account: Destination
    outcome: Outcome
    parcel: Parcel | None = None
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
