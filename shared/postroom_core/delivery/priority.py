"""The order in which an account's deliveries get its connections and permits."""

from enum import IntEnum

from postroom.enums import Category, Lane


class Priority(IntEnum):
    """The lowest number goes first. The numbers are stored."""

    FRONT = 0
    """An operator has asked for it to be sent now."""
    SECURITY = 1
    URGENT = 2
    BULK = 3

    @property
    def lane(self) -> Lane:
        return Lane.BULK if self is Priority.BULK else Lane.URGENT


def priority_of(lane: Lane, category: Category | None = None) -> Priority:
    if category is Category.SECURITY:
        return Priority.SECURITY
    return Priority.BULK if lane is Lane.BULK else Priority.URGENT
