"""A Postroom with a source of received mail for every vendor, and its webhooks service on a real socket."""

from typing import NamedTuple

import pytest

from postroom_core.inbound.arrivals import ENVELOPE_JSON, Envelope
from postroom_core.storage.tables import PAYLOADS, RECEIVED_MAIL
from tests.support.mail_posts import POSTERS

ROUTES = [{"name": "support", "to": ["support@example.com", "help@example.com"]}]
_STORED = (
    "SELECT id, sealed_payload, sealed_mail FROM email_webhook_inbox JOIN inbound_content USING (id)"
    " WHERE id > :after ORDER BY id"
)


class Stored(NamedTuple):
    envelope: Envelope
    raw: bytes


class InboundHooks:
    def __init__(self, harness):
        self.harness = harness
        self.posters = {kind: poster() for kind, poster in POSTERS.items()}
        self.http = None
        self.environ = {}
        """That of the running webhooks service."""
        self._seen = 0

    @property
    def variables(self):
        own = {"EMAIL_RESEND_KEY": self.posters["resend"].api_key, "POSTROOM_ALLOWED_NETWORKS": "127.0.0.1/32"}
        return own | {poster.variable: poster.secret for poster in self.posters.values()}

    async def configure(self, routes=ROUTES, **settings_by_kind):
        sources = [poster.source(**settings_by_kind.get(kind, {})) for kind, poster in self.posters.items()]
        await self.harness.configure(inbound=sources, inbound_routes=routes)

    async def post(self, kind, post, end=""):
        """Returns the answer's status."""
        path = f"/hooks/inbound/{kind}/{kind}{end}"
        return (await self.http.post(path, content=post.body, headers=post.headers)).status_code

    async def stored(self):
        """The mails that have been stored since the last call."""
        rows, keyring = await self.harness.sql(_STORED, after=self._seen), self.harness.runtime.keyring
        self._seen = rows[-1].id if rows else self._seen
        return [
            Stored(ENVELOPE_JSON.validate_json(PAYLOADS.open_row(keyring, row)), RECEIVED_MAIL.open_row(keyring, row))
            for row in rows
        ]

    async def deliver(self, kind, raw, **changes):
        """Posts a mail that must be stored once, and returns it as it was stored."""
        assert await self.post(kind, self.posters[kind].mail(raw, **changes)) == 200
        (stored,) = await self.stored()
        return stored


@pytest.fixture
async def inbound_hooks(feedback):
    hooks = InboundHooks(feedback.harness)
    hooks.http, hooks.environ = feedback.http, feedback.environ
    # A vendor signs events and received mail with the same secret.
    hooks.environ.update(hooks.variables)
    feedback.vendors.update(hooks.posters)
    async with hooks.posters["resend"].serving():
        await hooks.configure()
        yield hooks
