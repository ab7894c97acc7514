from tests.support.console import dispatch
from tests.support.scene import crawl, notify, park


async def test_health_data_shows_only_where_an_admin_reads_the_body(harness, sink, canary, admin, runtime):
    topic = {"name": "news", "default_channels": ["email", "in_app"]}
    await harness.configure(providers=[sink.provider(phi_allowed=True)], templates=[canary.template], topics=[topic])
    sent = await harness.submit(canary.command())
    await harness.submit(canary.command(to="nonsense"))
    await park(harness, text=canary.value)
    await notify(runtime, recipients=[{"user_id": "pat", "email": "pat@example.com"}], title=canary.value)
    await dispatch(runtime)
    assert [canary.shows_in(one.text) for one in sink.received] == [True, True]

    await admin.open(f"/messages/{sent.message_id}")
    assert canary.shows_in((await admin.press("Read the body")).response)
    await admin.open(f"/messages/{sent.message_id}")
    pages = [await admin.press("Resend as a new message"), await admin.search("pat@example.com")]
    pages += (await crawl(admin)).values()
    await admin.open("/suppressions")
    for page in (*pages, await admin.press("Export")):
        assert canary.watch(page.response).status_code == 200
    assert await canary.sightings() == []
