"""A steady stream of password resets, whose delays the checker measures."""

import asyncio
import itertools
import time
from contextlib import asynccontextmanager

from benchmarks.chaos.checker import Reset
from benchmarks.chaos.traffic import open_clients
from postroom import Email

GAP_SECONDS = 0.25


@asynccontextmanager
async def resets(evidence, broker_url, api_urls, api_key):
    """While the block runs, by turns through the broker and through each replica of the API."""

    async def send(client, number, by_broker):
        key, recipient = f"reset:{number}", f"owner{number}@example.org"
        evidence.commands[key] = recipient
        evidence.resets.append(Reset(recipient, time.time(), by_broker))
        await client.send(Email(idempotency_key=key, to=recipient, category="SECURITY", subject="Reset", text="1234"))

    async def keep_sending():
        for number, at in enumerate(itertools.cycle(range(len(clients)))):
            tasks.create_task(send(clients[at], number, by_broker=not at))
            await asyncio.sleep(GAP_SECONDS)

    async with open_clients(broker_url, api_urls, api_key) as clients, asyncio.TaskGroup() as tasks:
        stream = tasks.create_task(keep_sending())
        yield
        stream.cancel()
