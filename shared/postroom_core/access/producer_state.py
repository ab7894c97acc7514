"""Reads which producers exist, how many deliveries each has waiting, and which are paused."""

from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import NotFoundError
from postroom_core.access.producers import DEFAULT_PRODUCER, EVERYONE_ELSE, Producer, Producers, load_producers
from postroom_core.delivery.health import PRODUCERS, read_health
from postroom_core.delivery.queues import WaitingGroup, read_waiting
from postroom_core.delivery.quota import DAY, MINUTE
from postroom_schema.tables.access import api_key
from postroom_schema.tables.email import email_message
from postroom_schema.tables.intake import command_refusal
from postroom_schema.tables.notifications import notification


class ProducerState(BaseModel, frozen=True):
    name: str
    paused: bool
    waiting: int = Field(description="How many of its deliveries wait on any channel, including scheduled ones.")
    over_quota: int = Field(description="How many of those wait for its quota.")
    oldest_due_at: datetime | None = Field(description="When its oldest due delivery became due.")
    entry: str | None = Field(description="The entry that its limits come from: its own name, `*`, or null for none.")
    limits: Producer
    left_this_minute: int | None
    left_today: int | None = Field(description="What is left of its quota for the last 24 hours.")


async def paused_producers(connection: AsyncConnection) -> list[str]:
    return sorted(name for name, health in (await read_health(connection, PRODUCERS)).items() if health.paused)


async def producer_states(connection: AsyncConnection) -> list[ProducerState]:
    """Returns every producer that has an entry, a pause, a key or waiting deliveries, sorted by name."""
    producers, paused = await load_producers(connection), await paused_producers(connection)
    waiting = [group for group in await read_waiting(connection) if group.producer]
    with_key = await connection.scalars(select(api_key.c.name).filter_by(revoked_at=None))
    names = sorted({*producers.by_name, *paused, *with_key, *(group.producer for group in waiting)})
    return [await _state(connection, producers, name, name in paused, waiting) for name in names]


async def producer_state(connection: AsyncConnection, name: str) -> ProducerState:
    """This also finds a producer that is known only from its commands, which `producer_states` leaves out."""
    producers, paused = await load_producers(connection), await paused_producers(connection)
    if name not in producers.by_name:
        await require_producer(connection, name)
    return await _state(connection, producers, name, name in paused, await read_waiting(connection))


async def require_producer(connection: AsyncConnection, name: str) -> None:
    """Raises `NotFoundError` for a name of which Postroom has no trace."""
    entries = (await load_producers(connection)).by_name.keys() - {EVERYONE_ELSE}
    if name == DEFAULT_PRODUCER or name in entries or name in await read_health(connection, PRODUCERS):
        return
    # A broker user needs neither an entry nor a key. These columns have no index, but the newest rows come first,
    # so only an unknown name causes a long scan.
    for column in (api_key.c.name, email_message.c.producer, notification.c.producer, command_refusal.c.producer):
        id = column.table.c.id
        if await connection.scalar(select(id).where(column == name).order_by(id.desc()).limit(1)):
            return
    if name == EVERYONE_ELSE:
        raise NotFoundError("* stands for limits, not for a producer; name each producer by itself")
    raise NotFoundError("there is no producer of that name: it has no entry or key, and none of its commands is stored")


async def _state(
    connection: AsyncConnection, producers: Producers, name: str, paused: bool, groups: Sequence[WaitingGroup]
) -> ProducerState:
    entry, waiting = producers.limits_of(name), [group for group in groups if group.producer == name]
    quota = None if name == EVERYONE_ELSE else producers.quota_of(name)
    left = await quota.left(connection) if quota else {}
    return ProducerState(
        name=name,
        paused=paused,
        waiting=sum(group.waiting for group in waiting),
        over_quota=sum(group.over_quota for group in waiting),
        oldest_due_at=min((group.oldest_due_at for group in waiting if group.oldest_due_at), default=None),
        entry=entry.name if entry else None,
        # The name is not validated, because a broker user may have one that an entry may not.
        limits=(entry or Producer(name=EVERYONE_ELSE)).model_copy(update={"name": name}),
        left_this_minute=left.get(MINUTE),
        left_today=left.get(DAY),
    )
