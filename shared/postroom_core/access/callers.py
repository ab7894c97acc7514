"""Callers and their permissions."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from postroom.enums import Choice
from postroom.errors import PostroomError
from postroom_core.access.visibility import Visibility
from postroom_core.tenants.scope import Tenants, implied_tenant

# No key can have this name, so staff are never taken for a producer.
STAFF_PRODUCER = "postroom:staff"


class Permission(Choice):
    VIEW = "view"
    SEND = "send"
    SUPPORT = "support"
    MANAGE = "manage"
    ADMIN = "admin"


_IMPLIED = {
    Permission.VIEW: {Permission.VIEW},
    Permission.SEND: {Permission.SEND},
    Permission.SUPPORT: {Permission.SUPPORT, Permission.VIEW},
    Permission.MANAGE: {Permission.MANAGE, Permission.SUPPORT, Permission.VIEW},
    # An admin can make keys, so it could give itself any permission anyway.
    Permission.ADMIN: set(Permission),
}


class ForbiddenError(PostroomError):
    """The caller is known, and lacks a permission."""


def with_implied(granted: Iterable[Permission]) -> frozenset[Permission]:
    return frozenset(implied for permission in granted for implied in _IMPLIED[permission])


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    """The producer that its commands belong to."""
    actor: str
    """Its name in the audit log."""
    permissions: frozenset[Permission]
    """These include the permissions that the granted ones imply."""
    key_id: int | None = None
    bound_to: Tenants = None
    """The only tenants that it may see, change and send for."""
    chosen_tenant: str | None = None
    """The tenant that this request names. `choose_tenant` has checked it."""
    expires_at: datetime | None = None
    """When its key expires. Nothing that it hands out may last longer."""

    @property
    def tenants(self) -> Tenants:
        """The tenants that a search, a count or a bulk action covers."""
        return self.bound_to if self.chosen_tenant is None else frozenset([self.chosen_tenant])

    @property
    def tenant(self) -> str:
        """The tenant of an operation on something that each tenant has its own of, such as a user."""
        if (tenant := implied_tenant(self.tenants)) is None:
            raise PostroomError("name the tenant that this is for")
        return tenant

    def may(self, permission: Permission) -> bool:
        return permission in self.permissions

    def require(self, *any_of: Permission, to: str = "do this") -> None:
        if self.permissions.isdisjoint(any_of):
            holder = "your role" if self.name == STAFF_PRODUCER else "a key"
            raise ForbiddenError(f"{holder} needs the {' or '.join(any_of)} permission to {to}")

    @property
    def only_producer(self) -> str | None:
        """The one producer whose data the caller may see, or None if it may see every producer's."""
        return None if self.may(Permission.VIEW) else self.name

    @property
    def visibility(self) -> Visibility:
        return Visibility(self.tenants, self.only_producer)
