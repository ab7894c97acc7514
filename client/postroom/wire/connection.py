"""Checks the URL of RabbitMQ and opens connections to it."""

import asyncio
from urllib.parse import urlsplit

import aio_pika
from aio_pika.abc import AbstractConnection

from postroom.wire.tls import broker_context

CONNECT_SECONDS = 10


def check_url(url: str, *schemes: str) -> str:
    """Raises ValueError with a message that does not quote the URL, which may hold a password."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        raise ValueError("it is not a URL; percent-encode special characters in the password") from None
    if parts.scheme not in schemes or "://" not in url:
        raise ValueError(f"it must start with {schemes[0]}://")
    return url


def check_broker_url(url: str) -> str:
    """Works like `check_url`, and also reads the TLS files that the URL names."""
    check_url(url, "amqp", "amqps")
    try:
        if "?" in url:
            broker_context(url)
    except (OSError, ValueError):
        raise ValueError("cafile, certfile and keyfile must name PEM files that this process can read") from None
    return url


async def connect_to_broker(url: str) -> AbstractConnection:
    # Reading the system's certificate authorities takes tens of milliseconds.
    context = await asyncio.to_thread(broker_context, url) if url.startswith("amqps") else None
    return await aio_pika.connect(url, timeout=CONNECT_SECONDS, ssl_context=context)
