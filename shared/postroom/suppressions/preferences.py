"""A recipient's own choices. They only ever touch suppressions whose reason is UNSUBSCRIBE."""

from datetime import datetime

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.choices import Category
from postroom.suppressions.blocklist import IN_FORCE, Blocklist
from postroom.suppressions.suppression import OPTIONAL_CATEGORIES

_OWN = "address_key = ANY (:keys) AND reason = 'UNSUBSCRIBE'"
_LATER_HOLDS = """
    ON CONFLICT (address_key, scope, reason) DO UPDATE
    SET created_at = excluded.created_at, expires_at = excluded.expires_at, source = excluded.source
    WHERE suppression.created_at <= excluded.created_at
"""
_OPTED_OUT = text(f"SELECT EXISTS (SELECT FROM suppression WHERE {_OWN} AND scope IN ('ALL', :scope) AND {IN_FORCE})")
# An operator's or an import's opt-out from everything becomes one for each category, so that one can be lifted.
_SPLIT = text(f"""
    WITH whole AS (DELETE FROM suppression WHERE {_OWN} AND scope = 'ALL' AND {IN_FORCE} RETURNING *)
    INSERT INTO suppression (address_key, scope, reason, source, note, created_at, expires_at)
    SELECT address_key, part, reason, source, note, created_at, expires_at
    FROM whole, unnest(CAST(:parts AS text[])) AS part
    ON CONFLICT (address_key, scope, reason) DO UPDATE
    SET created_at = greatest(suppression.created_at, excluded.created_at), expires_at = excluded.expires_at
    WHERE suppression.expires_at < coalesce(excluded.expires_at, 'infinity')
""")
# It is written where the person's rows are, so that somebody who was erased is not named again.
_CHOOSE = text(f"""
    WITH used AS (SELECT DISTINCT address_key FROM suppression WHERE address_key = ANY (:keys))
    INSERT INTO suppression (address_key, scope, reason, source, created_at, expires_at)
    SELECT address_key, :scope, 'UNSUBSCRIBE', :source, :at, CAST(:until AS timestamptz)
    FROM (TABLE used UNION ALL SELECT :key WHERE NOT EXISTS (TABLE used)) AS target
    {_LATER_HOLDS}
""")


async def record_choice(
    connection: AsyncConnection,
    blocklist: Blocklist,
    address: str,
    category: Category,
    *,
    subscribed: bool,
    chosen_at: datetime,
    source: str,
) -> bool:
    """Of all choices for a category the latest holds, in whatever order they come. True if this one changed it."""
    keys = await blocklist.stored_keys(connection, address)
    values = {"keys": keys, "key": keys[0], "scope": category, "source": source, "at": chosen_at}
    before = await connection.scalar(_OPTED_OUT, values)
    if subscribed:
        await connection.execute(_SPLIT, {"keys": keys, "parts": list(OPTIONAL_CATEGORIES)})
    await connection.execute(_CHOOSE, values | {"until": chosen_at if subscribed else None})
    return bool(before != await connection.scalar(_OPTED_OUT, values))
