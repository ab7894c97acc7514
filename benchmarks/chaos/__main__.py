"""`make chaos`: keyed commands through two replicas of each service, while everything that can fail does."""

import argparse
import asyncio
import logging
import re
import sys
import time
from random import Random

import psycopg
import uvloop

from benchmarks import workload
from benchmarks.chaos.checker import Copy, Evidence, check
from benchmarks.chaos.faults import LEASE_SECONDS, Faults
from benchmarks.chaos.traffic import SUPPRESSED, Traffic
from benchmarks.installation import installation, provider
from benchmarks.servers import servers
from benchmarks.sink import Sink
from postroom.access.callers import Permission
from postroom.access.keys import create_key
from postroom.operations import suppressions
from postroom_cli.caller import local_caller
from postroom_cli.stack.ports import free_port
from postroom_cli.stack.rabbitmq import USER
from tests.support import hooks
from tests.support.processes import Service
from tests.support.vendors.json_apis import Postmark

CONNECTIONS = 20
SETTLE_SECONDS = 120
LIMIT_SECONDS = 900
SETTINGS = {
    "POSTROOM_LEASE_SECONDS": str(LEASE_SECONDS),
    "POSTROOM_RETRY_SECONDS": "1",
    "POSTROOM_INBOX_RETRY_SECONDS": "1",
    "POSTROOM_MAX_ATTEMPTS": "50",
    "POSTROOM_PROBE_SECONDS": "1",
    "POSTROOM_DATABASE_CONNECTIONS": "6",
}
_PROGRESS = """
    SELECT (SELECT count(*) FROM email_message), (SELECT count(*) FROM delivery WHERE finished_at IS NULL)
"""


async def _set_up(installed, sink, vendor, signer):
    """Returns an API key of the broker's producer, so that a repeat may take the other way."""
    reporting = vendor.provider(default=False, webhook_secret_env=signer.variable, max_connections=CONNECTIONS)
    await installed.configure(providers=[provider(sink, CONNECTIONS), reporting], templates=[workload.TEMPLATE])
    for address in SUPPRESSED:
        await suppressions.add(installed.runtime, local_caller(), address, source="chaos")
    async with installed.runtime.database.transaction() as connection:
        return (await create_key(connection, "chaos", USER, [Permission.SEND])).key


async def _start_replicas(installed):
    """Returns the URLs of the API's replicas and of the webhooks service's."""
    ports = [{"POSTROOM_API_PORT": str(free_port()), "POSTROOM_WEBHOOKS_PORT": str(free_port())} for _ in range(2)]
    roles = ("enqueue", "dispatcher", "webhooks", "inbox-processor", "api")
    await asyncio.gather(*(installed.start(role, **own) for role in roles for own in ports))
    return [[f"http://127.0.0.1:{own[name]}" for own in ports] for name in ports[0]]


async def _settle(database_url, evidence, deadline):
    """Until all is stored and final. What is not by the deadline, the checker reports."""
    async with await psycopg.AsyncConnection.connect(database_url, autocommit=True) as connection:
        while time.monotonic() < deadline:
            stored, unfinished = await (await connection.execute(_PROGRESS)).fetchone()
            if stored >= len(evidence.commands) and not unfinished:
                return
            await asyncio.sleep(0.5)


async def run(running, options):
    commands, rounds, seconds = (4000, 1, 40) if options.short else (20_000, 4, 200)
    evidence, signer = Evidence(CONNECTIONS), hooks.Postmark()
    variables = SETTINGS | {signer.variable: signer.secret, "EMAIL_KEY": Postmark.key}
    async with Sink(delay=0.1) as sink, Postmark() as vendor, installation(*running, **variables) as installed:
        database_url, broker_url = installed.runtime.environ["POSTROOM_DATABASE_URL"], running[1].url
        api_key = await _set_up(installed, sink, vendor, signer)
        api_urls, webhook_urls = await _start_replicas(installed)
        traffic = Traffic(Random(options.seed), evidence, vendor, signer)
        faults = Faults(Random(options.seed), running, database_url, installed.services, sink, vendor, evidence)
        print(f"{commands:,} commands over {seconds} s, seed {options.seed}", flush=True)
        storm = asyncio.gather(
            traffic.publish(commands, seconds, broker_url, api_urls, api_key), faults.wreak(rounds, seconds)
        )
        while not storm.done():
            await asyncio.wait([storm], timeout=1)
            await traffic.report(webhook_urls)
        await storm
        calm = time.monotonic()
        await _settle(database_url, evidence, calm + SETTLE_SECONDS)
        print(f"Waited {time.monotonic() - calm:.0f} s after the last fault for deliveries to end", flush=True)
        await traffic.report(webhook_urls)
        await _settle(database_url, evidence, calm + SETTLE_SECONDS)
        await traffic.write_to_those_who_bounced(broker_url)
        await _settle(database_url, evidence, calm + SETTLE_SECONDS)

        for one in sink.arrivals:
            evidence.copies.append(Copy(one.recipient, re.search(rb"Message-ID: (\S+)", one.head)[1].decode()))
        evidence.copies += [Copy(one.envelope[0], one.headers["Message-ID"]) for one in vendor.delivered]
        verdict = check(database_url, evidence)
        died = [service.roles[0] for service in installed.services if service.process.returncode is not None]
    print("Faults:", ", ".join(f"{name} {count}" for name, count in sorted(faults.done.items())))
    print(f"{len(evidence.commands):,} keys, {len(evidence.barred)} of them to suppressed addresses")
    print(
        f"{len(evidence.copies):,} arrivals, {verdict.repeats} of them repeats; {len(evidence.reports):,} reported on"
    )
    print(f"Repeats for each kill of a dispatcher ({CONNECTIONS} connections a provider): {verdict.repeats_by_kill}")
    violations = verdict.violations | {"services that ended by themselves": died}
    for name, found in violations.items():
        print(f"{len(found):>6}  {name}", *found[:3])
    return not any(violations.values())


def main():
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="fixes the commands and the faults, not their timing")
    parser.add_argument("--short", action="store_true", help="4,000 commands, and each fault once")
    parser.add_argument("--without-guard", action="store_true", help="break the claim, to see the checker fail")
    options = parser.parse_args()
    # The producers' libraries would report every refused connection.
    logging.disable()
    if options.without_guard:
        Service.command = (sys.executable, "-m", "benchmarks.chaos.unguarded")
    with servers() as running:
        sys.exit(not uvloop.run(asyncio.wait_for(run(running, options), LIMIT_SECONDS)))


if __name__ == "__main__":
    main()
