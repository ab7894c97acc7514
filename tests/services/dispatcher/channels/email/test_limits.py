import asyncio

from postroom.enums import Lane
from postroom_dispatcher import service as dispatcher
from tests.support.harness import mail
from tests.support.vendors.json_apis import SendGrid
from tests.support.waiting import until


async def test_three_dispatchers_keep_to_one_limit_and_its_urgent_share(
    start_vendor, start_sending, serve, harness, sink, becomes
):
    vendor = await start_vendor(SendGrid)
    limited = vendor.provider(max_per_minute=50, max_per_day=80, max_connections=3)
    await harness.configure(providers=[limited, sink.provider(default=False)])
    await asyncio.gather(start_sending(), serve(dispatcher.serve), serve(dispatcher.serve))

    async def received(at_least):
        """Mail through the other provider is not held up, and leaves time for any excess to show."""
        await until(lambda: len(vendor.delivered) >= at_least)
        await harness.reach(await harness.submit(mail(provider="relay")), "SENT")
        assert await harness.count("delivery_attempt WHERE provider = 'sendgrid'") == len(vendor.requests)
        return len(vendor.requests)

    await harness.submit([mail(subject="Bulk")] * 150, lane=Lane.BULK)
    assert await received(45) == 45
    await harness.submit([mail(subject="Urgent")] * 5)
    assert await received(50) == 50
    assert [one.subject for one in vendor.delivered[45:]] == ["Urgent"] * 5
    state = await becomes("sendgrid", "healthy")
    assert (state.left_this_minute, state.left_today) == (0, 30)

    await harness.sql("UPDATE destination_usage SET counts_until = counts_until - interval '2 minutes'")
    assert await received(72) == 72
    await harness.submit([mail(subject="Urgent")] * 20)
    assert await received(80) == 80
