"""Keyed commands through two replicas of each service, while everything that can fail does. Timers are short."""

import asyncio
import time
from random import Random

from benchmarks import workload
from benchmarks.chaos.checker import Copy, Evidence
from benchmarks.chaos.faults import LEASE_SECONDS, Faults
from benchmarks.chaos.harness import CONNECTIONS, SETTLE_SECONDS, report, settle, start_replicas
from benchmarks.chaos.resets import resets
from benchmarks.chaos.traffic import SUPPRESSED, Traffic
from benchmarks.installation import installation, provider
from benchmarks.sink import Sink
from postroom_cli.operator import local_caller
from postroom_cli.stack.rabbitmq import USER
from postroom_core.admin import suppressions
from tests.support import hooks
from tests.support.vendors.json_apis import Postmark

SETTINGS = {
    "POSTROOM_LEASE_SECONDS": str(LEASE_SECONDS),
    "POSTROOM_RETRY_SECONDS": "1",
    "POSTROOM_INBOX_RETRY_SECONDS": "1",
    "POSTROOM_MAX_ATTEMPTS": "50",
    "POSTROOM_PROBE_SECONDS": "1",
    "POSTROOM_DATABASE_CONNECTIONS": "6",
}
ROLES = ("enqueue", "dispatcher", "webhooks", "inbox-processor", "api")


async def _set_up(installed, sink, vendor, signer):
    reporting = vendor.provider(default=False, webhook_secret_env=signer.variable, max_connections=CONNECTIONS)
    await installed.configure(providers=[provider(sink, CONNECTIONS), reporting], templates=[workload.TEMPLATE])
    for address in SUPPRESSED:
        await suppressions.add(installed.runtime, local_caller(), address, source="chaos")


async def run(running, options):
    commands, rounds, seconds = (4000, 1, 40) if options.short else (20_000, 4, 200)
    evidence, signer = Evidence(CONNECTIONS), hooks.Postmark()
    variables = SETTINGS | {signer.variable: signer.secret, "EMAIL_KEY": Postmark.key}
    async with Sink(delay=0.1) as sink, Postmark() as vendor, installation(*running, **variables) as installed:
        database_url, broker_url = installed.runtime.environ["POSTROOM_DATABASE_URL"], running[1].url
        await _set_up(installed, sink, vendor, signer)
        # The key is the broker's producer's, so that a repeat may take the other way.
        api_key = await installed.key_for(USER)
        api_urls, webhook_urls = await start_replicas(installed, *ROLES)
        traffic = Traffic(Random(options.seed), evidence, vendor, signer)
        faults = Faults(Random(options.seed), running, database_url, installed.services, sink, vendor, evidence)
        print(f"Crashes: {commands:,} commands over {seconds} s, seed {options.seed}", flush=True)
        async with resets(evidence, broker_url, api_urls, api_key):
            storm = asyncio.gather(
                traffic.publish(commands, seconds, broker_url, api_urls, api_key), faults.wreak(rounds, seconds)
            )
            while not storm.done():
                await asyncio.wait([storm], timeout=1)
                await traffic.report(webhook_urls)
            await storm
        calm = time.monotonic()
        await settle(database_url, evidence, calm + SETTLE_SECONDS)
        print(f"Waited {time.monotonic() - calm:.0f} s after the last fault for deliveries to end", flush=True)
        await traffic.report(webhook_urls)
        await settle(database_url, evidence, calm + SETTLE_SECONDS)
        await traffic.write_to_those_who_bounced(broker_url)
        await settle(database_url, evidence, calm + SETTLE_SECONDS)
        evidence.copies += [Copy(one.envelope[0], one.headers["Message-ID"]) for one in vendor.delivered]
        print("Faults:", ", ".join(f"{name} {count}" for name, count in sorted(faults.done.items())))
        return report(installed, evidence, sink)
