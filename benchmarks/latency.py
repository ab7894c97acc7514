"""From publishing one mail to its arrival: on an idle system, and behind a backlog of bulk mail."""

import asyncio
import random
import time
from contextlib import asynccontextmanager
from statistics import median, quantiles

import aio_pika

from benchmarks import workload
from benchmarks.installation import installation, peak_mib
from benchmarks.producer import commands_exchange, publish, publish_all
from benchmarks.report import target
from benchmarks.sink import Sink

IDLE_MAILS = 200
BULK_MAILS = 100_000
PAUSE_SECONDS = 0.2


@asynccontextmanager
async def _sending(servers):
    async with Sink() as sink, installation(*servers, sink) as installed:
        await installed.start_sending()
        async with await aio_pika.connect(servers[1].url) as connection:
            yield sink, installed, await commands_exchange(connection)


async def _probe(exchange, published):
    """At random moments, so that it falls into step with no poll."""
    await asyncio.sleep(random.uniform(0.5, 1.5) * PAUSE_SECONDS)
    number = f"-urgent-{len(published)}"
    published[workload.recipient(number)] = time.time()
    await publish(exchange, workload.command(number))


def _milliseconds(sink, published):
    waits = [(one.at - published[one.recipient]) * 1000 for one in sink.arrivals if one.recipient in published]
    return median(waits), quantiles(waits, n=100, method="inclusive")[98]


async def idle(servers, _):
    async with _sending(servers) as (sink, _, exchange):
        published = {}
        while len(published) < IDLE_MAILS:
            await _probe(exchange, published)
        await sink.wait_for(IDLE_MAILS)
    middle, p99 = _milliseconds(sink, published)
    print(f"\nPublish to sink, idle, {IDLE_MAILS} mails")
    target("median, ms", middle, under=25)
    target("p99, ms", p99, under=100)


async def backlog(servers, _):
    async with _sending(servers) as (sink, installed, exchange):
        await publish_all(exchange, range(BULK_MAILS), 1000, "email.send.bulk")
        published, early_mib = {}, None
        while len(sink.arrivals) - len(published) < BULK_MAILS * 0.98:
            await _probe(exchange, published)
            if early_mib is None and len(sink.arrivals) > BULK_MAILS / 10:
                early_mib = peak_mib(installed.processes)
        await sink.wait_for(BULK_MAILS + len(published))
        mib = peak_mib(installed.processes)
    middle, p99 = _milliseconds(sink, published)
    print(f"\n{len(published)} urgent mails behind {BULK_MAILS:,} bulk mails: median {middle:.0f} ms")
    target("p99, ms", p99, under=1000)
    target("largest process after a tenth, MiB", early_mib, under=200)
    target("largest process at the end, MiB", mib, under=200)
