"""What the channels that work inside the database share."""

from collections.abc import Awaitable, Mapping

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.channel import Channel, Destination, PreparedDelivery
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.retries import RetryPolicy
from postroom_core.notifications.channels import DATABASE
from postroom_core.runtime.database import is_outage

# They share group commits, so this many take no more than a connection or two.
AT_ONCE = 250


class DatabaseChannel(Channel[PreparedDelivery]):
    """Their work can be repeated without effect, so they try again sooner and more often than a send would."""

    retry_policy = RetryPolicy(retry_seconds=[1, 5, 30, 120, 600, 3600], max_attempts=20)

    async def destinations(self, connection: AsyncConnection) -> Mapping[str, Destination]:
        return {DATABASE: Destination(DATABASE, max_connections=AT_ONCE, tracks_health=False)}


async def unless_outage(work: Awaitable[Outcome]) -> Outcome:
    try:
        return await work
    except Exception as error:
        if not is_outage(error):
            raise
        return Outcome(Verdict.TRANSIENT, "database", type(error).__name__)
