"""Enumerations whose values people type into commands and files."""

from enum import StrEnum
from typing import Self


class Choice(StrEnum):
    """An enumeration that accepts its values in any letter case."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        wanted = value.strip().casefold() if isinstance(value, str) else None
        return next((member for member in cls if member.value.casefold() == wanted), None)


class Category(Choice):
    TRANSACTIONAL = "TRANSACTIONAL"
    SECURITY = "SECURITY"
    NOTIFICATION = "NOTIFICATION"
    MARKETING = "MARKETING"

    @property
    def optional(self) -> bool:
        """Whether a recipient may unsubscribe from it."""
        return self in (Category.NOTIFICATION, Category.MARKETING)


class Lane(Choice):
    URGENT = "urgent"
    BULK = "bulk"
