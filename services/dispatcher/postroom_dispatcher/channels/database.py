"""The base of everything that runs on the delivery engine but works only inside the database."""

from collections.abc import Awaitable, Mapping

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.delivery.channel import Channel, Destination, PreparedDelivery
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.retries import RetryPolicy
from postroom_core.notifications.channels import DATABASE
from postroom_core.runtime.database import is_outage

# Deliveries share group commits, so this many need only a database connection or two.
MAX_CONCURRENT = 250


class DatabaseChannel(Channel[PreparedDelivery]):
    """This work is safe to repeat, so it is retried sooner and more often than a send."""

    retry_policy = RetryPolicy(retry_seconds=[1, 5, 30, 120, 600, 3600], max_attempts=20)

    async def destinations(self, connection: AsyncConnection) -> Mapping[str, Destination]:
        return {DATABASE: Destination(DATABASE, max_connections=MAX_CONCURRENT, tracks_health=False)}


async def transient_on_outage(work: Awaitable[Outcome]) -> Outcome:
    try:
        return await work
    except Exception as error:
        if not is_outage(error):
            raise
        return Outcome(Verdict.TRANSIENT, "database", type(error).__name__)
