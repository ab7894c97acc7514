"""What a suppression is."""

from dataclasses import dataclass
from datetime import datetime

from postroom.choices import Category, Choice

OPTIONAL_CATEGORIES = tuple(category for category in Category if category.optional)


class Scope(Choice):
    ALL = "ALL"
    TRANSACTIONAL = "TRANSACTIONAL"
    SECURITY = "SECURITY"
    NOTIFICATION = "NOTIFICATION"
    MARKETING = "MARKETING"


class SuppressionReason(Choice):
    """The weightiest comes first. Their names sort in the same order, which queries rely on."""

    COMPLAINT = "COMPLAINT"
    HARD_BOUNCE = "HARD_BOUNCE"
    MANUAL = "MANUAL"
    UNSUBSCRIBE = "UNSUBSCRIBE"


@dataclass(frozen=True, slots=True)
class NewSuppression:
    address_key: str
    scope: Scope
    reason: SuppressionReason
    source: str
    note: str | None = None
    expires_at: datetime | None = None
