"""What a search finds beside messages: every other place where "why didn't Pat get it?" can end."""

from dataclasses import dataclass, field

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.messages import Message
from postroom_api.console.search import Readings, newest_first
from postroom_core.intake.parked import ParkedCommand, find_parked
from postroom_core.intake.refusals import RefusedCommand, find_refusals
from postroom_core.notifications.directory import users_with_address
from postroom_core.notifications.lookup import NotificationFilter, NotificationSummary, find_notifications
from postroom_core.runtime.addresses import address_key
from postroom_core.suppressions.blocklist import Blocklist
from postroom_core.suppressions.store import Suppression, SuppressionFilter, find_suppressions
from postroom_core.suppressions.suppression import Scope

SHOWN = 10

# Hops along the index from one address to the next, without reading the mail between.
_BEGINNING_WITH = text(f"""
    WITH RECURSIVE found AS (
        SELECT min(address_key) AS address FROM email_recipient WHERE address_key >= :start
        UNION ALL
        SELECT (SELECT min(address_key) FROM email_recipient WHERE address_key > found.address)
        FROM found WHERE starts_with(address, :start)
    )
    SELECT address FROM found WHERE starts_with(address, :start) AND strpos(address, '@') > 0 LIMIT {SHOWN}
""")


@dataclass(slots=True)
class Related:
    address: str | None = None
    suppressions: list[Suppression] = field(default_factory=list)
    refusals: list[RefusedCommand] = field(default_factory=list)
    parked: list[ParkedCommand] = field(default_factory=list)
    notifications: list[NotificationSummary] = field(default_factory=list)
    user_of: dict[str, str] = field(default_factory=dict)
    """For a notification's id, the user through whom it was found."""

    def __bool__(self) -> bool:
        return any((self.suppressions, self.refusals, self.parked, self.notifications))


async def find_related(connection: AsyncConnection, blocklist: Blocklist, read: Readings) -> Related:
    related = Related(read.address)
    users, filters = list(read.keys), [NotificationFilter(idempotency_key=key) for key in read.keys]
    for key in read.keys:
        related.refusals += await find_refusals(connection, key=key, limit=SHOWN)
        related.parked += await find_parked(connection, key=key, limit=SHOWN)
    if read.address:
        related.suppressions = await find_suppressions(connection, blocklist, SuppressionFilter(address=read.address))
        related.refusals += await find_refusals(connection, address=read.address, limit=SHOWN)
        related.parked += await find_parked(connection, address=read.address, limit=SHOWN)
        users += (await users_with_address(connection, read.address))[:SHOWN]
    if read.linked_record:
        table, id = read.linked_record
        related.refusals += await find_refusals(connection, linked_table=table, linked_id=id, limit=SHOWN)
        filters.append(NotificationFilter(linked_table=table, linked_id=id))
    for wanted in (*filters, *(NotificationFilter(user_id=user) for user in dict.fromkeys(users))):
        found = await find_notifications(connection, wanted, limit=SHOWN)
        related.notifications += found
        related.user_of |= {one.id: wanted.user_id for one in found if wanted.user_id}
    related.refusals = newest_first(related.refusals, SHOWN)
    related.parked = newest_first(related.parked, SHOWN)
    related.notifications = newest_first(related.notifications, SHOWN)
    return related


async def similar_addresses(connection: AsyncConnection, read: Readings) -> list[str]:
    """Those that begin alike: the rest of a half-remembered one, or the one with a typo in its domain."""
    start = address_key(read.address).rpartition("@")[0] + "@" if read.address else read.keys[-1].lower()
    found = await connection.scalars(_BEGINNING_WITH, {"start": start})
    return [address for address in found if not read.address or address != address_key(read.address)]


async def suppressions_against(
    connection: AsyncConnection, blocklist: Blocklist, message: Message
) -> dict[str, list[Suppression]]:
    """What would stop this message if it went now, for its first few recipients that have any."""
    addresses = [recipient.address for recipient in message.recipients if "@" in recipient.address]
    blocked = await blocklist.look_up(connection, addresses)
    against = {}
    for address in [address for address in addresses if blocked.reason(address, message.category)][:SHOWN]:
        found = await find_suppressions(connection, blocklist, SuppressionFilter(address=address))
        against[address] = [one for one in found if one.scope in (Scope.ALL, message.category)]
    return against
