"""Finds and lifts suppressions for operators."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.suppressions.blocklist import Blocklist
from postroom_core.suppressions.standby import hold_off_imports
from postroom_core.suppressions.suppression import Scope, SuppressionReason, suppression_key
from postroom_schema.tables.suppressions import IN_FORCE

LIFTED = "lifted"
"""The source of a row that an operator has lifted."""


class Suppression(BaseModel, frozen=True):
    id: str
    address: str | None = Field(description="Null for a person who was erased.")
    scope: Scope
    reason: SuppressionReason
    other_reasons: list[SuppressionReason] = Field(description="Also in force for this address and scope.")
    source: str
    note: str | None
    created_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class SuppressionFilter:
    address: str | None = None
    """A whole address. It also finds a person who was erased."""
    search: str | None = None
    """Any part of an address, such as `@example.com`."""
    scope: Scope | None = None
    reason: SuppressionReason | None = None


@dataclass(frozen=True, slots=True)
class Removal:
    lifted: list[Suppression]
    kept: list[Suppression]


_ALONGSIDE = """
    FROM suppression AS other
    WHERE other.address_key = suppression.address_key AND other.scope = suppression.scope AND other.id <> suppression.id
      AND (other.expires_at IS NULL OR other.expires_at > now())
"""
_SELECT = f"""
    SELECT CAST(id AS text), CASE WHEN strpos(address_key, '@') > 0 THEN address_key END AS address, scope, reason,
           ARRAY(SELECT other.reason {_ALONGSIDE} ORDER BY 1) AS other_reasons, source, note, created_at, expires_at
    FROM suppression WHERE {IN_FORCE}
"""
_OF_ADDRESS = text(f"{_SELECT} AND address_key = ANY (:keys) ORDER BY scope, reason FOR UPDATE")
_LIFT = text(f"""
    WITH forgotten AS (DELETE FROM suppression_standby WHERE suppression_id = ANY (:ids))
    UPDATE suppression SET created_at = now(), expires_at = now(), source = '{LIFTED}', note = NULL
    WHERE id = ANY (:ids)
""")


async def find_suppressions(
    connection: AsyncConnection,
    blocklist: Blocklist,
    wanted: SuppressionFilter,
    *,
    before: int | None = None,
    limit: int = 50,
) -> list[Suppression]:
    """Returns those in force, newest first. `before` is the last id of the previous page.

    An address is listed once for each scope, under its strongest reason, unless the filter names a reason.
    """
    search = (wanted.search or "").strip().lower()
    if not search.isprintable():
        return []
    keys = await blocklist.stored_keys(connection, suppression_key(wanted.address)) if wanted.address else None
    conditions = {
        "address_key = ANY (:keys)": keys,
        "strpos(address_key, :search) > 0 AND strpos(address_key, '@') > 0": search,
        # These are literals, so that the index of complaints can be used. Both come from an enum, so they are safe.
        f"scope = '{wanted.scope and Scope(wanted.scope)}'": wanted.scope,
        f"reason = '{wanted.reason and SuppressionReason(wanted.reason)}'": wanted.reason,
        # OFFSET makes the planner check each row of the page, instead of joining the whole table.
        f"NOT EXISTS (SELECT {_ALONGSIDE} AND other.reason < suppression.reason OFFSET 0)": not wanted.reason,
        "id < :before": before,
    }
    where = "".join(f" AND {condition}" for condition, applies in conditions.items() if applies)
    rows = await connection.execute(
        text(f"{_SELECT}{where} ORDER BY suppression.id DESC LIMIT :limit"),
        {"keys": keys, "search": search, "before": before, "limit": limit},
    )
    return [Suppression(**row._asdict()) for row in rows]


async def lock_suppressions(connection: AsyncConnection, blocklist: Blocklist, address: str) -> list[Suppression]:
    """Returns the address's suppressions in force. They cannot change, and no import runs, until the commit."""
    await hold_off_imports(connection)
    keys = await blocklist.stored_keys(connection, suppression_key(address))
    return [Suppression(**row._asdict()) for row in await connection.execute(_OF_ADDRESS, {"keys": keys})]


async def lift_suppressions(connection: AsyncConnection, ids: Sequence[int]) -> None:
    """The rows stay, expired, as the record of a choice that an import must not override."""
    await connection.execute(_LIFT, {"ids": ids})
