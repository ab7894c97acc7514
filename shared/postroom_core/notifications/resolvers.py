"""Recipients that stand for users, and the interface through which a package adds a kind of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from postroom.notifications import User
from postroom_core.runtime.credentials import Credentials

ENTRY_POINT_GROUP = "postroom.resolvers"

USER = "user"
ROLE = "role"
SUBSCRIBERS = "subscribers"

URGENT_USERS = 100
"""A notification to more users than this travels in the bulk lane."""


class Resolver(ABC):
    """Turns `NAME:ARGUMENT` into users, where NAME is its entry point's. Made once per dispatcher."""

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials

    @abstractmethod
    async def users(self, argument: str, after: str | None, limit: int) -> Sequence[User]:
        """Up to `limit` users who follow the user id `after`, in an order that stays the same. Fewer ends the list.

        They are written to the directory in the name of the notification's producer. If it raises, or takes over
        30 seconds, the page is asked for again later.
        """

    async def close(self) -> None:  # noqa: B027
        """Release connections."""


@cache
def plugin_resolvers() -> dict[str, EntryPoint]:
    built_in = (USER, ROLE, SUBSCRIBERS)
    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP) if entry.name not in built_in}


def split_recipient(recipient: str) -> tuple[str, str]:
    """Its kind and its argument."""
    kind, _, argument = recipient.partition(":")
    return kind.strip().lower(), argument.strip()
