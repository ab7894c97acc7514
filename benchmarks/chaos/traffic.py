"""The producers, and the provider that posts webhooks. Both try until they are answered."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import httpx

from benchmarks import workload
from postroom import AsyncClient, Email
from tests.support.hooks import About

PATIENCE_SECONDS = 300
SUPPRESSED = [f"gone{number}@example.com" for number in range(20)]


@asynccontextmanager
async def open_clients(broker_url, api_urls, api_key):
    """The first goes through the broker, and the others through each replica of the API."""
    ways = [(broker_url, None), *((url, api_key) for url in api_urls)]
    async with AsyncExitStack() as stack:
        yield [
            await stack.enter_async_context(AsyncClient(url, api_key=key, timeout=PATIENCE_SECONDS))
            for url, key in ways
        ]


class Traffic:
    def __init__(self, random, evidence, vendor, signer):
        self._random = random
        self._evidence = evidence
        self._vendor = vendor
        self._signer = signer
        self._reported = 0
        self.bounced = []

    def _email(self, number, suppressed_address=None):
        fields = workload.command(number) | ({"to": suppressed_address} if suppressed_address else {})
        self._evidence.commands[fields["idempotency_key"]] = fields["to"]
        if suppressed_address:
            self._evidence.barred.add(fields["idempotency_key"])
        return Email(**fields, provider=self._vendor.kind if self._random.random() < 0.1 else None)

    async def publish(self, count, seconds, broker_url, api_urls, api_key):
        """In bursts, on both lanes, a fifth of them over HTTP. A tenth of the bursts are published again later."""
        random = self._random
        async with open_clients(broker_url, api_urls, api_key) as clients, asyncio.TaskGroup() as tasks:

            async def send(client, emails, bulk, after):
                await asyncio.sleep(after)
                await client.send_many(emails, bulk=bulk)

            start = 0
            while numbers := range(start, min(start + random.choice([1, 1, 1, 5, 50, 250]), count)):
                emails = [
                    self._email(n, random.choice(SUPPRESSED) if random.random() < 0.01 else None) for n in numbers
                ]
                for delay in (0, random.uniform(0, 3)) if random.random() < 0.1 else (0,):
                    (client,) = random.choices(clients, [8, 1, 1])
                    tasks.create_task(send(client, emails, random.random() < 0.5, start / count * seconds + delay))
                start = numbers.stop

    async def write_to_those_who_bounced(self, broker_url):
        async with AsyncClient(broker_url, timeout=PATIENCE_SECONDS) as client:
            emails = [self._email(f"-again-{n}", address) for n, address in enumerate(self.bounced)]
            await client.send_many(emails, wait=True)

    async def report(self, webhook_urls):
        """On the mail that has arrived since the last call: shuffled, and some of it more than once."""
        new, self._reported = self._vendor.delivered[self._reported :], len(self._vendor.delivered)
        posts = []
        for mail in new:
            about = About(mail.metadata["postroom_id"], mail.id_in_webhooks, mail.envelope[0])
            bounces = int(about.our_id) % 10 == 0
            self.bounced += [about.address] * bounces
            self._evidence.reports[mail.headers["Message-ID"]] = "BOUNCED" if bounces else "DELIVERED"
            for event in ("delivered", "deferred", "hard") if bounces else ("delivered",):
                posts += [self._signer.post(event, about)] * self._random.choice([1, 1, 2, 3])
        self._random.shuffle(posts)
        waiting = iter(posts)

        async def keep_posting(http):
            for post in waiting:
                while not await self._post(http, self._random.choice(webhook_urls), post):  # noqa: ASYNC110
                    await asyncio.sleep(0.2)

        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=2) as http:
            await asyncio.gather(*(keep_posting(http) for _ in range(4)))

    async def _post(self, http, url, post):
        # Under uvloop, anyio raises AttributeError if the server is killed just after the connection is made.
        with suppress(httpx.TransportError, AttributeError):
            path = f"/hooks/email/{self._vendor.kind}/{self._vendor.kind}"
            return (await http.post(url + path, content=post.body, headers=post.headers)).status_code == 200
        return False
