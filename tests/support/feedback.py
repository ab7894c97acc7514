"""A Postroom with a provider of every kind that posts webhooks, and its webhooks service on a real socket."""

import re

import httpx
import pytest

from postroom_cli.stack.ports import free_port
from postroom_core.delivery import transitions
from postroom_core.delivery.model import State
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.retries import RetryDecision
from postroom_core.delivery.sender import Sender
from postroom_core.email.content import ContentSealer
from postroom_core.email.search import get_message
from postroom_core.inbound.webhook_inbox import find_entries
from postroom_core.runtime.http_server import serve_http
from postroom_inbox_processor.service import WebhookInboxChannel
from postroom_webhooks.inbound.vendor import MAX_POST_BYTES
from postroom_webhooks.service import build_app
from tests.support.engine import attempt_once, find_due
from tests.support.harness import mail
from tests.support.hooks import CERTIFICATE_URL, VENDORS, About

BRAND = {"name": "shop", "label": "Shop", "default": True, "postal_address": "1 High Street, Springfield"}


class FakeSns:
    """Stands in for the network, so that no URL in a post is ever connected to."""

    def __init__(self, certificate):
        self.replies = {CERTIFICATE_URL: (200, certificate)}
        self.asked = []

    def __call__(self, request):
        self.asked.append(str(request.url))
        status, content = self.replies.get(str(request.url), (404, b""))
        return httpx.Response(status, content=content, headers={"location": CERTIFICATE_URL})


class Feedback:
    def __init__(self, harness):
        self.harness = harness
        self.runtime = harness.runtime
        self.vendors = {kind: vendor() for kind, vendor in VENDORS.items()}
        self.sns = FakeSns(self.vendors["ses"].certificate)
        self.environ = {}
        """That of the running webhooks service."""
        self.http = None

    async def configure(self, *more, **settings):
        providers = [vendor.provider(**settings) for vendor in self.vendors.values()]
        await self.harness.configure(providers=[self.harness.sink.provider(), *providers, *more], brands=[BRAND])

    async def post(self, kind, post, provider=None):
        path = f"/hooks/email/{kind}/{provider or kind}"
        return await self.http.post(path, content=post.body, headers=post.headers)

    async def tell(self, kind, *events, provider=None):
        """Posts each event, signed."""
        for event in events:
            assert (await self.post(kind, self.vendors[kind].sign(event), provider)).status_code == 200

    async def report(self, kind, about, *names):
        await self.tell(kind, *(self.vendors[kind].event(name, about) for name in names))
        await self.process()

    async def claim(self, provider, command=None, **fields):
        """Stores a mail and starts its attempt, as a dispatcher would."""
        result = await self.harness.submit((command or mail()) | fields | {"provider": provider})
        assert result.status == "QUEUED", result
        async with self.runtime.database.transaction() as connection:
            (claim,) = await transitions.claim_if_due(
                connection, {int(result.message_id): 0}, worker="test", provider=provider, lease_seconds=60
            )
        return claim

    async def record(self, claim, verdict=Verdict.ACCEPTED, state=State.SENT):
        outcome = Outcome(verdict, provider_message_id=f"their-{claim.id}" if state is State.SENT else None)
        async with self.runtime.database.transaction() as connection:
            await transitions.record_if_current(connection, [(claim, outcome, RetryDecision(state, spends=True))])

    async def sent(self, provider, command=None, **fields):
        """A mail that the provider has accepted, as its events name it."""
        claim = await self.claim(provider, command, **fields)
        await self.record(claim)
        to = fields.get("to", "pat@example.com")
        return About(str(claim.id), f"their-{claim.id}", to if isinstance(to, str) else to[0])

    async def message(self, about):
        async with self.runtime.database.autocommit() as connection:
            return await get_message(connection, int(about.our_id))

    async def link(self, **fields):
        """The path of the unsubscribe link in a new mail."""
        id = int((await self.harness.submit(mail(category="MARKETING") | fields)).message_id)
        ((sealed,),) = await self.harness.sql("SELECT sealed FROM email_content WHERE message_id = :id", id=id)
        header = dict(ContentSealer(self.runtime.keyring).open(sealed, id).headers)["List-Unsubscribe"]
        return re.fullmatch("<https://mail.example.com(.*)>", header)[1]

    async def process(self):
        await work_off(self.runtime, WebhookInboxChannel(self.runtime))

    async def entries(self):
        """Oldest first."""
        async with self.runtime.database.autocommit() as connection:
            return (await find_entries(connection, limit=1000))[::-1]

    async def suppressed(self):
        rows = await self.harness.sql(
            "SELECT address_key, scope, reason FROM suppression WHERE coalesce(expires_at > now(), true)"
        )
        return {tuple(row) for row in rows}


async def work_off(runtime, channel):
    """One attempt at each of the channel's due deliveries, through the engine but without a broker."""
    due = [one for one in await find_due(runtime) if one.channel == channel.name]
    await attempt_once(runtime, Sender(runtime, channel), due)
    await channel.close()


@pytest.fixture
async def feedback(harness, serve, environ):
    feedback = Feedback(harness)
    environ["POSTROOM_INBOX_RETRY_SECONDS"] = "0"
    environ.update({vendor.variable: vendor.secret for vendor in feedback.vendors.values()})
    await feedback.configure()

    async def webhooks(runtime):
        async with httpx.AsyncClient(transport=httpx.MockTransport(feedback.sns)) as sns:
            await serve_http(runtime, "webhooks", build_app(runtime, sns), max_body_bytes=MAX_POST_BYTES)

    port = free_port()
    feedback.environ = (await serve(webhooks, POSTROOM_WEBHOOKS_PORT=str(port))).environ
    async with httpx.AsyncClient(
        base_url=f"http://127.0.0.1:{port}", trust_env=False, verify=False, timeout=30
    ) as http:
        feedback.http = http
        yield feedback
