"""Opens connections to RabbitMQ."""

import asyncio

import aio_pika
from aio_pika.abc import AbstractConnection

from postroom.wire.tls import broker_context

CONNECT_SECONDS = 10


async def connect_to_broker(url: str) -> AbstractConnection:
    # Reading the system's authorities takes tens of milliseconds.
    context = await asyncio.to_thread(broker_context, url) if url.startswith("amqps") else None
    return await aio_pika.connect(url, timeout=CONNECT_SECONDS, ssl_context=context)
