from dataclasses import replace

from postroom_core.inbound.webhook_inbox import read_payload
from tests.support.hooks import Post

EVENTS = ("deferred", "delivered", "opened", "clicked", "soft", "hard", "complained")


async def test_what_providers_quote_shows_nowhere_but_in_the_sealed_inbox(feedback, canary):
    harness, value = feedback.harness, canary.value
    await feedback.configure(phi_allowed=True, track_opens=True, track_clicks=True)
    await harness.configure(templates=[canary.template], endpoints=[{"name": "bus"}])
    for kind, vendor in feedback.vendors.items():
        about = await feedback.sent(kind, canary.command(), to=f"{kind}@example.com")
        quoting = {"subject": value, "words": f"550 5.1.1 refused '{value}'", "link": f"https://{value}.example.com/"}
        about = replace(about, **quoting)
        unmatched = replace(about, our_id=value, provider_id=value, address=f"{value}@example.com")
        await feedback.tell(kind, vendor.event("hard", unmatched), {value: value})
        canary.watch(await feedback.post(kind, Post(value.encode(), {"Authorization": value, "svix-id": value})))
        canary.watch(await feedback.post(value, Post(b""), value))
        await feedback.report(kind, about, *EVENTS)
        message = canary.watch(await feedback.message(about))
        assert {event.type for event in message.events} == {"DEFERRED", "DELIVERED", "BOUNCED", "COMPLAINED"}
    canary.watch(await feedback.http.post(f"/hooks/email/unsubscribe/{value}"))
    canary.watch(await harness.submit(canary.command(to="nonsense")))

    entries = canary.watch(await feedback.entries())
    async with feedback.runtime.database.autocommit() as connection:
        assert canary.shows_in(await read_payload(connection, feedback.runtime.keyring, int(entries[0].id)))
    bodies = str(await harness.sql("SELECT body FROM status_event"))
    assert "email.bounced" in bodies and "email.refused" in bodies
    for kind in feedback.vendors:
        assert f"{kind}@example.com" not in bodies + canary.log.getvalue() + str(await harness.sql("TABLE email_event"))
    assert await canary.sightings() == []
