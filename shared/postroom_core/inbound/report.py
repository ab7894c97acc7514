"""One thing that a provider says about one mail, in our own words."""

from dataclasses import dataclass
from datetime import datetime

from postroom_core.email.events import Bounce, FeedbackType
from postroom_core.suppressions.suppression import SuppressionReason


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    type: FeedbackType | None
    """None says no more than that the provider accepted the mail."""
    bounce: Bounce | None = None
    listed: SuppressionReason | None = None
    """Why the provider has the address on a list of its own, when it reports that and no server's reply."""
    our_id: str
    provider_id: str
    """The provider's id for the mail. Either id may be empty."""
    addresses: tuple[str, ...]
    """It is about one of these. When there are none, about any of the mail's recipients."""
    may_echo_to: bool = False
    """The provider may just be repeating the To header, whichever recipient it means."""
    event_id: str = ""
    occurred_at: datetime | None
    detail: str = ""
    """The provider's words, or the link of a click. Not yet scrubbed."""

    @property
    def suppresses(self) -> bool:
        chosen = self.type in (FeedbackType.COMPLAINED, FeedbackType.UNSUBSCRIBED)
        return chosen or self.bounce is Bounce.HARD or self.listed is not None
