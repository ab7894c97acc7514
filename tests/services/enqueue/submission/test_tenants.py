"""The header that names a tenant, and keys that are bound to one."""

from postroom_core.access.callers import Permission
from postroom_core.access.keys import create_key
from tests.support.console import dispatch


def for_tenant(name, more=b""):
    return b"X-Postroom-Tenant: %b\r\n%bSubject: Hello\r\n\r\nHi" % (name, more)


async def test_the_header_names_the_tenant_and_is_not_relayed(smtp, harness):
    own = harness.sink.provider(name="own", default=False)
    await harness.configure(providers=[harness.sink.provider(), own], tenants=[{"name": "north", "provider": "own"}])
    line = await smtp.logged_in()
    assert (await line.send(for_tenant(b"north"))).startswith("250 2.0.0 QUEUED")
    assert await line.send(for_tenant(b"south")) == "550 5.7.1 X-Postroom-Tenant: names no tenant (unknown_tenant)"
    assert await harness.sql("SELECT tenant, destination FROM delivery") == [("north", "own")]
    await dispatch(harness.runtime)
    assert b"north" not in harness.sink.received[0].data

    # A refusal is never filed under the default tenant unless the mail is known to name no other.
    for data in (for_tenant(b"north", b"X-Postroom-Typo: 1\r\n"), b"X-Postroom-Typo: 1\r\n\r\nHi"):
        assert "unknown_header" in await line.send(data)
    await line.say("MAIL FROM:<hello@example.com>")
    assert (await line.say("RCPT TO:<nobody>")).startswith("553 ")
    assert await harness.sql("SELECT tenant FROM command_refusal ORDER BY id") == [
        ("",),
        ("north",),
        ("default",),
        ("",),
    ]


async def test_a_bound_key_sends_only_for_its_tenant_and_never_as_another(smtp, harness):
    await harness.configure(tenants=[{"name": "north"}, {"name": "south", "from": "care@south.example"}])
    async with harness.runtime.database.transaction() as connection:
        smtp.key = (await create_key(connection, "test", "desk", [Permission.SEND], frozenset(["north"]))).key
    line = await smtp.logged_in()
    assert (await line.send(b"Subject: Hello\r\n\r\nHi")).startswith("250 ")
    for data, code in (
        (for_tenant(b"south"), "tenant_not_allowed"),
        (for_tenant(b"north", b"From: care@south.example\r\n"), "sender_not_allowed"),
        (for_tenant(b"north", b"Sender: care@south.example\r\n"), "sender_not_allowed"),
    ):
        reply = await line.send(data)
        assert reply.startswith("550 5.7.1 ") and code in reply
    await line.say("MAIL FROM:<hello@example.com>")
    await line.say("RCPT TO:<nobody>")
    assert await harness.sql("SELECT tenant FROM email_message") == [("north",)]
    assert await harness.sql("SELECT tenant FROM command_refusal") == [("north",)] * 4
