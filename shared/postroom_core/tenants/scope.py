"""Says which tenants a query covers, and how a key of one tenant is kept apart from another's."""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, Text, and_, any_, cast, literal, literal_column, true
from sqlalchemy.dialects.postgresql import ARRAY

from postroom.commands import DEFAULT_TENANT

NO_TENANT = ""
"""Marks a refused or parked command that belongs to no tenant. Only a caller who is bound to none sees it."""

Tenants = frozenset[str] | None
"""None means every tenant, and an empty set means none."""

# No user id or address holds a control character, so no key of the default tenant can pass for another tenant's.
_SEPARATOR = "\x1f"
_AFTER_SEPARATOR = "\x20"
_LAST_CHARACTER = "\U0010ffff"


def as_tenants(names: Iterable[str] | None) -> Tenants:
    return None if names is None else frozenset(names)


def covers(tenants: Tenants, tenant: str) -> bool:
    return tenants is None or tenant in tenants


def intersect(first: Tenants, second: Tenants) -> Tenants:
    return second if first is None else first if second is None else first & second


def implied_tenant(tenants: Tenants) -> str | None:
    """The tenant that is meant when none is named. It is None for several tenants without the default one."""
    if covers(tenants, DEFAULT_TENANT):
        return DEFAULT_TENANT
    return next(iter(tenants)) if tenants and len(tenants) == 1 else None


def in_tenants(column: ColumnElement[str], tenants: Tenants) -> ColumnElement[bool]:
    """The condition that keeps a query to these tenants."""
    if tenants is None:
        return true()
    # Only an equality lets an index on the tenant and the id return rows in order.
    # The name is written into the statement, because a small tenant and a large one need different plans.
    only = literal(min(tenants), literal_execute=True) if len(tenants) == 1 else None
    listed = column == (any_(cast(sorted(tenants), ARRAY(Text))) if only is None else only)
    # The indexes leave out the default tenant, and a generic plan can use them only if a literal says so.
    return listed if DEFAULT_TENANT in tenants else and_(listed, column != literal_column(f"'{DEFAULT_TENANT}'"))


def key_prefix(tenant: str) -> str:
    return f"{_SEPARATOR}{tenant}{_SEPARATOR}"


def scoped_key(tenant: str, key: str) -> str:
    """Returns the form in which a tenant's user id or address is stored. The default tenant's is stored as it is.

    A tenant's keys share a prefix, so they lie together in an index, and before every key of the default tenant.
    """
    if _SEPARATOR in key:
        raise ValueError("a key cannot hold a control character")
    return key if tenant == DEFAULT_TENANT else key_prefix(tenant) + key


def split_key(stored: str) -> tuple[str, str]:
    """Returns the tenant and the key that `scoped_key` was given."""
    if not stored.startswith(_SEPARATOR):
        return DEFAULT_TENANT, stored
    _, tenant, key = stored.split(_SEPARATOR, 2)
    return tenant, key


def key_range(tenant: str | None) -> tuple[str, str]:
    """Returns two texts between which lie the tenant's keys and no others, in the "C" collation. None means all."""
    if tenant is None:
        return "", _LAST_CHARACTER
    if tenant == DEFAULT_TENANT:
        return _AFTER_SEPARATOR, _LAST_CHARACTER
    return scoped_key(tenant, ""), f"{_SEPARATOR}{tenant}{_AFTER_SEPARATOR}"
