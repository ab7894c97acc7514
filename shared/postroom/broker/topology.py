"""Every exchange and queue."""

from dataclasses import dataclass
from typing import Any

import aio_pika

from postroom.choices import Lane

CONNECT_SECONDS = 10

COMMANDS_EXCHANGE = "postroom.commands"
EVENTS_EXCHANGE = "postroom.events"

EMAIL_SEND = "email.send"
EMAIL_SEND_BULK = "email.send.bulk"
NOTIFICATION_SEND = "notification.send"

INBOX_CHANNEL = "webhook_inbox"


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    role: str
    """The `postroom run` role that consumes it."""
    routing_key: str | None = None
    """Its binding to the commands exchange. Due queues have none: they are addressed by name."""

    @property
    def arguments(self) -> dict[str, Any]:
        if self.routing_key is None:
            # The relay repeats an announcement until it is acted on, so old ones may go: the queue stays shallow.
            return {"x-queue-type": "quorum", "x-message-ttl": 10_000}
        # RabbitMQ 4 drops a message after 20 deliveries unless given a limit. -1 means none there, but older
        # servers read it as "drop at the first return", so the limit is a number that is never reached.
        return {"x-queue-type": "quorum", "x-delivery-limit": 2**31 - 1}


URGENT_EMAIL_COMMANDS = Queue("postroom.commands.email.urgent", "enqueue", EMAIL_SEND)
BULK_EMAIL_COMMANDS = Queue("postroom.commands.email.bulk", "enqueue", EMAIL_SEND_BULK)
NOTIFICATION_COMMANDS = Queue("postroom.commands.notification", "enqueue", NOTIFICATION_SEND)
URGENT_DUE = Queue("postroom.due.urgent", "dispatcher")
BULK_DUE = Queue("postroom.due.bulk", "dispatcher")
INBOX_DUE = Queue("postroom.due.inbox", "inbox-processor")

QUEUES = (URGENT_EMAIL_COMMANDS, BULK_EMAIL_COMMANDS, NOTIFICATION_COMMANDS, URGENT_DUE, BULK_DUE, INBOX_DUE)


def due_queue(channel: str, lane: Lane) -> Queue:
    if channel == INBOX_CHANNEL:
        return INBOX_DUE
    return URGENT_DUE if lane is Lane.URGENT else BULK_DUE


async def declare_topology(broker_url: str) -> None:
    async with await aio_pika.connect(broker_url, timeout=CONNECT_SECONDS) as connection:
        channel = await connection.channel()
        commands = await channel.declare_exchange(COMMANDS_EXCHANGE, "topic", durable=True)
        await channel.declare_exchange(EVENTS_EXCHANGE, "topic", durable=True)
        for queue in QUEUES:
            declared = await channel.declare_queue(queue.name, durable=True, arguments=queue.arguments)
            if queue.routing_key:
                await declared.bind(commands, queue.routing_key)
