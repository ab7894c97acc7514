"""Converts between a user's id, which is unique in one tenant, and the key that every `user_id` column holds.

A key never leaves Postroom. Whatever a caller, a recipient or a plug-in sees has the id, and the tenant beside it.
"""

import re
from typing import NewType

from postroom.errors import NotFoundError
from postroom_core.tenants.scope import Tenants, key_range, scoped_key, split_key

UserKey = NewType("UserKey", str)

NO_SUCH_USER = "there is no user with that id"

IN_KEY_RANGES = """
    JOIN unnest(CAST(:starts AS text[]), CAST(:ends AS text[])) AS tenant_keys (after, before)
      ON user_id > tenant_keys.after AND user_id < tenant_keys.before
"""
"""Keeps a query to the users of some tenants. `key_ranges` gives its parameters."""

_IN_NO_ID = re.compile("[\x00-\x1f\ud800-\udfff]")


def may_be_user_id(typed: str) -> bool:
    return not _IN_NO_ID.search(typed)


def user_key(tenant: str, user_id: str) -> UserKey:
    """Raises `NotFoundError` for typed text that no user can have as an id."""
    if not may_be_user_id(user_id):
        raise NotFoundError(NO_SUCH_USER)
    return UserKey(scoped_key(tenant, user_id))


def tenant_of(key: UserKey) -> str:
    return split_key(key)[0]


def user_id_of(key: UserKey) -> str:
    return split_key(key)[1]


def key_ranges(tenants: Tenants) -> dict[str, list[str]]:
    ranges = [key_range(None)] if tenants is None else [key_range(tenant) for tenant in tenants]
    return {"starts": [after for after, _ in ranges], "ends": [before for _, before in ranges]}
