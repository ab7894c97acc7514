"""What was decided for one user on one channel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self


class DecisionCode(StrEnum):
    SEND = "send"
    PREFERENCE = "preference"
    DEDUP = "dedup"
    QUIET_HOURS = "quiet_hours"
    DIGEST = "digest"
    NO_ADDRESS = "no_address"
    SUPPRESSED = "suppressed"
    RENDER_ERROR = "render_error"
    EXPIRED = "expired"
    USER_CONFLICT = "user_conflict"
    WITHHELD = "withheld"
    """By a staging system, or because the user is gone. Never stored: it is read from the deliveries."""
    PROVIDER_ERROR = "provider_error"
    """Never stored: it is read from the deliveries, so a retry that succeeds takes it back."""


@dataclass(slots=True)
class Decision:
    ruling: DecisionCode
    detail: str = ""
    """Stored and shown in clear, so never an address or content."""
    ids: list[int] = field(default_factory=list)
    """Its deliveries; for DIGEST, the digest."""

    def stored(self) -> dict[str, object]:
        fields = {"ruling": self.ruling, "detail": self.detail, "ids": self.ids}
        return {name: value for name, value in fields.items() if value}

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        return cls(DecisionCode(stored["ruling"]), stored.get("detail", ""), stored.get("ids", []))
