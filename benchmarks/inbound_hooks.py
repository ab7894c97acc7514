"""The memory that one webhooks process takes for large received mail, and how long events wait meanwhile.

Each case has a process of its own. SES is left out: it would need Amazon's certificate.
"""

import asyncio
import base64
import os
import re
import time
from pathlib import Path

import httpx
import psutil
import uvloop

from benchmarks.servers import servers
from postroom_cli.commands.migrate import migrate
from postroom_cli.stack.ports import free_port
from postroom_core.inbound.arrivals import MAX_MAIL_BYTES
from postroom_core.runtime.keyring import generate_key
from postroom_core.runtime.resources import Runtime
from tests.support.harness import Harness
from tests.support.hooks import About
from tests.support.inbound_hooks import InboundHooks
from tests.support.mail_posts import url_encoded
from tests.support.processes import Service

MIB = 1024 * 1024


def large_mail(subject="Large"):
    head = f"From: pat@example.com\r\nSubject: {subject}\r\nContent-Transfer-Encoding: base64\r\n\r\n".encode()
    return (head + base64.encodebytes(os.urandom(30 * MIB)).replace(b"\n", b"\r\n"))[:MAX_MAIL_BYTES]


def cases(posters):
    """Yields a label, and the kind and the post of all that are sent at once."""
    raw = large_mail()
    for kind in ("postmark", "sendgrid", "mailgun", "resend"):
        yield kind, [(kind, posters[kind].mail(raw))]
    yield "mailgun, URL-encoded", [("mailgun", posters["mailgun"].mail(raw, encode=url_encoded))]
    # One such character makes Python hold the whole post with four bytes for each character.
    twice = posters["postmark"].mail(large_mail("📬"), Attachments=[{"Content": "A" * 55 * MIB}])
    yield "postmark, files twice", [("postmark", twice)]
    kinds = ["postmark", "sendgrid", "mailgun", "resend"] * 3
    yield "12 at once", [(kind, posters[kind].mail(large_mail())) for kind in kinds]


def peak_mib(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) // 1024


async def send(port, kind, post):
    """A bare client, which copies little and so does not hold up the one that times the events."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    lines = "".join(f"{name}: {value}\r\n" for name, value in post.headers.items())
    head = f"POST /hooks/inbound/{kind}/{kind} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(post.body)}\r\n{lines}\r\n"
    writer.write(head.encode())
    writer.write(post.body)
    status = int((await reader.readline()).split()[1])
    writer.transport.abort()
    return status


async def measure(hooks, service, label, posts):
    process, events = psutil.Process(service.process.pid), hooks.posters["postmark"]
    idle, started, longest = peak_mib(process), time.perf_counter(), 0
    answers = asyncio.gather(*(send(hooks.http.base_url.port, kind, post) for kind, post in posts))
    while not answers.done():
        event, asked = events.post("delivered", About(str(time.time_ns()))), time.perf_counter()
        reply = await hooks.http.post("/hooks/email/postmark/postmark", content=event.body, headers=event.headers)
        assert reply.status_code == 200
        longest = max(longest, time.perf_counter() - asked)
        await asyncio.wait([answers], timeout=0.02)
    print(
        f"{label:22} post {len(posts[0][1].body) / MIB:3.0f} MiB   {answers.result().count(200)} of {len(posts)} "
        f"stored in {time.perf_counter() - started:4.1f} s   idle {idle} MiB   peak {peak_mib(process)} MiB   "
        f"workers {sum(map(peak_mib, process.children())):3} MiB   slowest event {longest * 1000:4.0f} ms"
    )


async def run(database_url, broker_url):
    port = free_port()
    environ = {"POSTROOM_DATABASE_URL": database_url, "POSTROOM_SECRET_KEYS": generate_key()}
    environ["POSTROOM_BROKER_URL"] = broker_url
    async with Runtime(environ) as runtime:
        await migrate(runtime)
        hooks = InboundHooks(Harness(runtime, sink=None))
        own = {"POSTROOM_WEBHOOKS_PORT": str(port), "POSTROOM_DATABASE_CONNECTIONS": "2"}
        service = Service(environ | hooks.variables | own, "webhooks")
        client = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
        async with hooks.posters["resend"].serving(), client as hooks.http:
            await hooks.harness.configure(providers=[hooks.posters["postmark"].provider(default=True)])
            await hooks.configure()
            for label, posts in cases(hooks.posters):
                try:
                    await measure(hooks, await service.start(), label, posts)
                finally:
                    await service.end()


if __name__ == "__main__":
    with servers() as (postgres, rabbitmq):
        uvloop.run(run(postgres.url, rabbitmq.url))
