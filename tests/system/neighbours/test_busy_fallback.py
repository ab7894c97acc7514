"""A fallback that has no room, or may not carry the mail, keeps nothing from a provider that could send it."""

import pytest

from postroom.enums import Lane
from tests.support.engine import pass_time
from tests.support.harness import mail
from tests.support.vendors.json_apis import Postmark
from tests.support.vendors.server import Answer
from tests.system.neighbours.conftest import tried

LATER = "451 4.3.0 later"
LONG_THROTTLE = Answer(429, {"message": "Too many requests"}, {"Retry-After": "240"})


def to_people(count, **fields):
    return [mail(to=f"pat{number}@example.org", **fields) for number in range(count)]


@pytest.fixture
async def one_a_day(harness, sink, spare):
    limited = spare.provider(name="spare", default=False, max_per_day=1)
    await harness.configure(providers=[sink.provider(fallback="spare"), limited])


async def test_mail_that_finds_no_permit_at_the_fallback_goes_back(one_a_day, start, harness, sink):
    running = await start()
    await running.reset(provider="spare")
    sink.script("END", LATER)
    assert tried(await running.reset()) == [("relay", "transient"), ("relay", "accepted")]


@pytest.mark.parametrize("slowly", [False, True])
async def test_a_reset_probes_when_the_fallback_has_no_permit(one_a_day, start, harness, sink, slowly):
    await sink.stop()
    running = await start()
    await running.reset()
    held = "held_until = now() + interval '5 minutes', fails_slowly = :slowly"
    await harness.sql(f"UPDATE destination_health SET {held} WHERE name = 'relay'", slowly=slowly)
    await sink.start()
    assert tried(await running.reset()) == [("relay", "accepted")]


async def test_a_probe_that_fails_goes_on_to_the_fallback(with_fallback, start, harness, sink, becomes):
    sink.always["MAIL"] = LATER
    running = await start()
    await harness.submit(to_people(3))
    await running.have(3, "delivery WHERE state = 'SENT'")
    await becomes("relay", "unhealthy")
    sink.always.clear()
    sink.always["RCPT"] = "451 4.7.1 Greylisted"
    await pass_time(harness.runtime, 300)
    assert tried(await running.reset()) == [("relay", "transient"), ("spare", "accepted")]


async def test_resets_that_no_fallback_may_carry_wait_no_longer_than_a_throttle(
    with_fallback, start, harness, sink, becomes
):
    running = await start()
    sink.script("END", *["451 4.7.0 too many messages"] * 2)
    await harness.submit(to_people(2))
    await becomes("relay", "throttled")
    await harness.submit(to_people(20, category="SECURITY", **{"from": "a@example.net"}))
    await running.have(1, "delivery WHERE state = 'SENT'")
    await pass_time(harness.runtime, 5)
    await running.have(22, "delivery WHERE state = 'SENT'")


async def test_a_fallbacks_retry_after_keeps_no_mail_from_its_own_provider(start, harness, start_vendor, sink):
    vendor = await start_vendor(Postmark)
    await harness.configure(providers=[sink.provider(fallback="postmark"), vendor.provider(default=False)])
    vendor.always = LONG_THROTTLE
    sink.script("END", LATER)
    running = await start()
    assert tried(await running.reset()) == [("relay", "transient"), ("postmark", "throttled"), ("relay", "accepted")]


async def test_a_long_retry_after_fails_over(start, harness, start_vendor, spare, becomes):
    vendor = await start_vendor(Postmark)
    await harness.configure(providers=[vendor.provider(fallback="spare"), spare.provider(name="spare", default=False)])
    vendor.always = LONG_THROTTLE
    await start()
    await harness.submit(to_people(2), lane=Lane.BULK)
    await becomes("postmark", "throttled")
    assert tried(await harness.reach(await harness.submit(mail()), "SENT")) == [("spare", "accepted")]


async def test_removing_a_provider_with_its_fallback_warns_of_its_mail(with_fallback, harness, spare):
    await harness.submit(mail())
    changes = await harness.configure(providers=[spare.provider(name="new")])
    assert [change.name for change in changes if change.action == "warn"] == ["relay"]
