"""The engine turned by hand, without a broker, and a clock that tests can move."""

import asyncio

from sqlalchemy import text

from postroom_core.delivery.queues import DUE_COLUMNS, DueDelivery
from postroom_core.delivery.scheduler import ChannelScheduler

_DUE = text(f"SELECT {DUE_COLUMNS} FROM delivery WHERE state = 'WAITING' AND due_at <= now() ORDER BY id")
# The health rows come first, as they do in the engine, and every moment in the engine's tables is listed.
_MOMENTS = {
    "destination_health": "unhealthy_since held_until last_success_at last_failure_at failing_since probed_at",
    "destination_usage": "counts_until",
    "delivery": "created_at due_at wake_at due_since held_due_at expires_at finished_at",
    "delivery_attempt": "started_at ended_at",
}


async def find_due(runtime):
    async with runtime.database.autocommit() as connection:
        return [DueDelivery(*row) for row in await connection.execute(_DUE)]


async def attempt_once(runtime, sender, deliveries):
    """Gives each of these that can have one a single attempt."""
    schedulers = ChannelScheduler(runtime, sender, on_work=lambda _: None)
    schedulers.offer(deliveries)
    await turn(schedulers)


async def turn(schedulers):
    """Until they have nothing more that can start."""
    accounts = schedulers._by_account.values()
    while any([await one.run_once() for one in list(accounts)]) or any(one._unrouted for one in accounts):
        await asyncio.gather(*(one.settle() for one in accounts))
        await schedulers.sender.drain()


async def pass_time(runtime, seconds):
    """The engine reads only the database's clock, so moving every stored moment back is moving that clock on."""
    async with runtime.database.transaction() as connection:
        await connection.execute(text(f"LOCK {', '.join(_MOMENTS)} IN EXCLUSIVE MODE"))
        for table, columns in _MOMENTS.items():
            moved = ", ".join(f"{column} = {column} - make_interval(secs => :seconds)" for column in columns.split())
            # The lease of a running send is renewed by a timer of its own.
            running = "WHERE NOT EXISTS (SELECT FROM delivery_attempt WHERE delivery_id = id AND ended_at IS NULL)"
            statement = f"UPDATE {table} SET {moved} {running if table == 'delivery' else ''}"
            await connection.execute(text(statement), {"seconds": seconds})
