"""The kinds of recipient, such as `role:NAME`, and the base class with which a plug-in adds another."""

from collections.abc import Sequence

from postroom.commands import DEFAULT_TENANT
from postroom.notifications import User
from postroom_core.runtime.credentials import Credentials
from postroom_core.runtime.entry_points import EntryPointGroup

USER = "user"
ROLE = "role"
SUBSCRIBERS = "subscribers"

MAX_URGENT_USERS = 100
"""A notification to more users than this travels in the bulk lane."""


class Resolver:
    """Turns `NAME:ARGUMENT` into users, where NAME is the entry point's name. Each dispatcher makes one.

    A subclass overrides either `users`, which serves only the default tenant, or `users_of_tenant`.
    """

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials

    async def users(self, argument: str, after: str | None, limit: int) -> Sequence[User]:
        """Returns up to `limit` users after the user id `after`, in a stable order. A shorter page ends the list.

        Postroom writes them to the directory on behalf of the notification's producer. If this raises, or takes over
        30 seconds, Postroom asks for the page again later.
        """
        raise NotImplementedError

    async def users_of_tenant(self, tenant: str, argument: str, after: str | None, limit: int) -> Sequence[User]:
        """Does the same as `users`. Whoever it returns is stored and notified as a user of `tenant`."""
        return await self.users(argument, after, limit)

    async def close(self) -> None:
        """Release connections."""


RESOLVERS = EntryPointGroup[Resolver]("postroom.resolvers", reserved=(USER, ROLE, SUBSCRIBERS))


def serves_tenant(resolver: str, tenant: str) -> bool:
    """A resolver that is not told the tenant would let one tenant notify, and so look up, the people of another."""
    return tenant == DEFAULT_TENANT or RESOLVERS.load(resolver).users_of_tenant is not Resolver.users_of_tenant


def split_recipient(recipient: str) -> tuple[str, str]:
    """Split `role:admin` into its kind and its argument."""
    kind, _, argument = recipient.partition(":")
    return kind.strip().lower(), argument.strip()
