"""Signed posts stored by one webhooks process, then read by one inbox processor.

Each post is a delivery report about a mail of its own. SES is left out: it would need Amazon's certificate.
"""

import argparse
import asyncio
import signal
import statistics
import time

import psutil
import uvloop
from sqlalchemy import text

from benchmarks.servers import servers
from postroom_cli.commands.migrate import migrate
from postroom_cli.stack.ports import free_port
from postroom_core.delivery.model import State
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.retries import RetryDecision
from postroom_core.delivery.transitions import claim_if_due, record_if_current
from postroom_core.runtime.keyring import generate_key
from postroom_core.runtime.resources import Runtime
from tests.support.harness import Harness, mail
from tests.support.hooks import VENDORS, About
from tests.support.processes import Service

KINDS = [kind for kind in VENDORS if kind != "ses"]
ACCEPTED = (Outcome(Verdict.ACCEPTED), RetryDecision(State.SENT, spends=True))


async def sent_mail(harness, provider, count):
    ids = []
    for start in range(0, count, 1000):
        results = await harness.submit([mail(provider=provider)] * min(1000, count - start))
        async with harness.runtime.database.transaction() as connection:
            due = {int(result.message_id): 0 for result in results}
            claims = await claim_if_due(connection, due, worker="benchmark", provider=provider, lease_seconds=60)
            await record_if_current(connection, [(claim, *ACCEPTED) for claim in claims])
        ids += [result.message_id for result in results]
    return ids


def as_request(vendor, message_id):
    post = vendor.post("delivered", About(message_id))
    headers = {"Host": "localhost", "Content-Length": len(post.body)} | post.headers
    lines = [f"POST /hooks/email/{vendor.kind}/{vendor.kind} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + post.body


async def post_all(port, requests, connections):
    """Each answer's latency. A bare client, since it shares the cores with what it measures."""
    waiting, latencies = iter(requests), []

    async def keep_posting():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in waiting:
            started = time.perf_counter()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            await reader.readline()
            latencies.append(time.perf_counter() - started)
        writer.close()

    await asyncio.gather(*(keep_posting() for _ in range(connections)))
    return latencies


def cpu_seconds(service):
    return sum(psutil.Process(service.process.pid).cpu_times()[:2])


async def measure_storing(harness, service, port, vendor, options):
    requests = [as_request(vendor, id) for id in await sent_mail(harness, vendor.kind, options.posts)]
    started, cpu_before = time.perf_counter(), cpu_seconds(service)
    latencies = await post_all(port, requests, options.connections)
    seconds, cpu = time.perf_counter() - started, cpu_seconds(service) - cpu_before
    assert await harness.count(f"email_webhook_inbox WHERE kind = '{vendor.kind}'") == options.posts
    percentiles = statistics.quantiles(latencies, n=100)
    print(
        f"{vendor.kind:9} {options.posts / seconds:7,.0f} posts/s stored   p50 {percentiles[49] * 1000:4.0f} ms   "
        f"p99 {percentiles[98] * 1000:4.0f} ms   {cpu / options.posts * 1000:.2f} ms of CPU each"
    )


async def measure_processing(harness, service, posts):
    await service.start()
    async with harness.runtime.database.autocommit() as connection, asyncio.timeout(60 + posts / 100):
        while await connection.scalar(text("SELECT EXISTS (SELECT FROM delivery WHERE state = 'WAITING')")):  # noqa: ASYNC110
            await asyncio.sleep(0.5)
    await service.end(signal.SIGTERM)
    assert await harness.count("email_message WHERE feedback = 'DELIVERED'") == posts
    ((span,),) = await harness.sql(
        "SELECT max(ended_at) - min(started_at) FROM delivery_attempt WHERE provider = 'inbox'"
    )
    print(f"{'inbox':9} {posts / span.total_seconds():7,.0f} rows/s processed")


async def run(options, database_url, broker_url):
    vendors, port = [VENDORS[kind]() for kind in options.kinds], free_port()
    environ = {
        "POSTROOM_DATABASE_URL": database_url,
        "POSTROOM_BROKER_URL": broker_url,
        "POSTROOM_SECRET_KEYS": generate_key(),
        "POSTROOM_WEBHOOKS_PORT": str(port),
    } | {vendor.variable: vendor.secret for vendor in vendors}
    webhooks, processor = Service(environ, "webhooks"), Service(environ, "enqueue", "inbox-processor")
    async with Runtime(environ) as runtime:
        await migrate(runtime)
        harness = Harness(runtime, sink=None)
        await harness.configure(providers=[vendor.provider(default=vendor is vendors[0]) for vendor in vendors])
        try:
            await webhooks.start()
            for vendor in vendors:
                await measure_storing(harness, webhooks, port, vendor, options)
            await measure_processing(harness, processor, options.posts * len(vendors))
        finally:
            for service in (webhooks, processor):
                if service.process:
                    await service.end()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--posts", type=int, default=10_000, help="for each kind")
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    with servers() as (postgres, rabbitmq):
        uvloop.run(run(options, postgres.url, rabbitmq.url))


if __name__ == "__main__":
    main()
