"""`way` sets up one channel with its stand-in, a topic that uses it, and the user `pat`."""

from dataclasses import dataclass, field

import pytest

from tests.support.notification_harness import PAT, PHONE, NotificationHarness
from tests.support.smtp_sink import DROP
from tests.support.stand_ins import Apns, Fcm, Receiver, Slack
from tests.support.vendors.server import Answer


@dataclass
class Way:
    notifier: NotificationHarness
    channel: str
    destination: str
    address: str = "pat"
    server: object = None
    section: str | None = None
    settings: dict = field(default_factory=dict)

    async def configure(self, *templates, account=None, **topic):
        sections = {"templates": templates}
        if templates:
            topic["templates"] = {self.channel: templates[0]["name"]}
        if self.channel == "email":
            sections["providers"] = [self.notifier.sink.provider(**account or {})]
        elif self.server:
            sections[self.section] = [self.server.settings() | (account or {})]
        await self.notifier.topic(self.channel, sections=sections, **self.settings, **topic)

    async def arrived(self):
        """The address, title and text of each, oldest first."""
        if self.channel == "in_app":
            return [("pat", item["title"], item["body"]) for item in reversed(await self.notifier.inbox())]
        if self.channel == "email":
            return [(*one.recipients, one.message["subject"], one.text) for one in self.notifier.sink.received]
        return [(one["to"], one["title"], one["body"]) for one in self.server.delivered]

    async def titles(self):
        return [title for _, title, _ in await self.arrived()]

    def fail(self, times):
        if self.channel == "email":
            self.notifier.sink.script("DATA", *["451 4.3.0 later"] * times)
        else:
            self.server.script(*[Answer(503)] * times)

    def accept_without_answering(self):
        if self.channel == "email":
            self.notifier.sink.script("END", DROP)
        else:
            self.server.script(DROP)

    async def delivery(self, id):
        (delivery,) = (await self.notifier.why(id, self.channel))["deliveries"]
        return delivery


@pytest.fixture
async def way(request, notifier, stand_in, slack_installed, environ):
    environ["POSTROOM_MAX_ATTEMPTS"] = "2"
    match request.param:
        case "in_app":
            way = Way(notifier, "in_app", "database")
        case "email":
            way = Way(notifier, "email", "relay", PAT["email"])
        case "webhook":
            way = Way(notifier, "webhook", "crm", "pat", await stand_in(Receiver), "endpoints")
        case "apns":
            way = Way(notifier, "push", "ios", PHONE, await stand_in(Apns), "push_apps")
        case "fcm":
            way = Way(notifier, "push", "android", PHONE, await stand_in(Fcm), "push_apps")
        case "slack":
            way = Way(notifier, "slack", "work", "U0PAT", await stand_in(Slack), "channel_accounts")
    if way.channel in ("webhook", "slack"):
        way.settings = {"accounts": {way.channel: way.destination}}
    await way.configure()
    await notifier.call(
        "PUT", "/users/pat", {"email": PAT["email"], "roles": ["admin"], "addresses": {"slack": "U0PAT"}}
    )
    if way.channel == "push":
        await notifier.add_device(way.destination)
    return way
