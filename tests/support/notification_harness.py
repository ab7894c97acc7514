"""Notifications as their users meet them: through the API, with a dispatcher that a test turns by hand."""

from postroom_core.access.callers import Permission
from postroom_core.access.keys import create_key
from postroom_core.delivery.sender import Sender
from postroom_core.tenants.scope import as_tenants
from postroom_dispatcher.channels.email.channel import EmailChannel
from postroom_dispatcher.service import notification_channels
from tests.support.engine import attempt_once, find_due

PAT = {"user_id": "pat", "email": "pat@example.com"}
PHONE = "ab" * 32


def notification(**fields):
    return {"topic": "news", "recipients": [PAT], "title": "Hello", "body": "It is **here**."} | fields


class NotificationHarness:
    def __init__(self, harness, http):
        self.runtime, self.sink, self.http = harness.runtime, harness.sink, http
        self.configure, self.sql, self.count = harness.configure, harness.sql, harness.count
        self._senders = None

    @property
    def senders(self):
        if self._senders is None:
            channels = [EmailChannel(self.runtime), *notification_channels(self.runtime)]
            self._senders = {channel.name: Sender(self.runtime, channel) for channel in channels}
        return self._senders

    async def close(self):
        for sender in (self._senders or {}).values():
            await sender.channel.close()

    async def key(self, *permissions, name="app", tenants=None):
        async with self.runtime.database.transaction() as connection:
            made = await create_key(
                connection, "test", name, [Permission(one) for one in permissions], as_tenants(tenants)
            )
        return {"authorization": f"Bearer {made.key}"}

    async def call(self, method, path, body=None, expect=(200, 201, 202, 204), **options):
        reply = await self.http.request(method, f"/v1{path}", json=body, **options)
        assert reply.status_code in (expect if isinstance(expect, tuple) else (expect,)), reply.text
        return reply.json() if reply.content else None

    async def topic(self, *channels, sections=None, **settings):
        topic = {"name": "news", "default_channels": channels or ["in_app"]} | settings
        await self.configure(topics=[topic], **sections or {})

    async def submit(self, **fields):
        return (await self.call("POST", "/notifications", notification(**fields), 202))["message_id"]

    async def notify(self, **fields):
        id = await self.submit(**fields)
        await self.dispatch()
        return id

    async def prefer(self, user="pat", **choice):
        return await self.call("PATCH", f"/users/{user}/preferences", {"topics": {"news": choice}})

    async def add_device(self, app, token=PHONE, user="pat"):
        return await self.call("POST", f"/users/{user}/devices", {"app": app, "token": token})

    async def inbox(self, user="pat", **query):
        return (await self.call("GET", f"/users/{user}/inbox", params=query))["items"]

    async def why(self, id, channel, user="pat"):
        found = await self.call("GET", f"/notifications/{id}/users/{user}")
        return next(one for one in found["channels"] if one["channel"] == channel)

    async def decision(self, id, channel, user="pat"):
        return (await self.why(id, channel, user))["decision"]

    async def due(self, *channels):
        return [one for one in await find_due(self.runtime) if one.channel in (channels or self.senders)]

    async def dispatch(self, *channels):
        """Gives each delivery that is due, or that follows from one, a single attempt."""
        tried = set()
        while due := [one for one in await self.due(*channels) if one.id not in tried]:
            tried.update(one.id for one in due)
            for name in dict.fromkeys(one.channel for one in due):
                await attempt_once(self.runtime, self.senders[name], [one for one in due if one.channel == name])

    async def pass_time(self):
        """Whatever waits falls due, and no destination is held."""
        await self.sql("UPDATE delivery SET due_at = now() WHERE state = 'WAITING'")
        await self.sql("UPDATE destination_health SET held_until = NULL")
        await self.dispatch()
