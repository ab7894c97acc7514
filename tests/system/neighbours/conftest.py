"""Enqueue and a dispatcher with every timer at its default. Tests move the clock where they must wait."""

import asyncio
import time

import pytest

from postroom_core.delivery.concurrency import ConcurrencyLimiter
from postroom_dispatcher import service as dispatcher
from postroom_enqueue import service as enqueue
from tests.support.engine import pass_time
from tests.support.harness import mail
from tests.support.smtp_sink import SmtpSink
from tests.support.waiting import until


class Running:
    def __init__(self, harness):
        self.harness = harness

    async def reset(self, producer="default", **fields):
        """Sends a password reset, and gives the message once it is sent. No clock moves meanwhile."""
        result = await self.harness.submit(mail(to="owner@example.org", category="SECURITY", **fields), producer)
        return await self.harness.reach(result, "SENT")

    async def have(self, count, rows):
        async def counted():
            return await self.harness.count(rows) >= count

        await until(counted)

    async def ended(self, attempts):
        await self.have(attempts, "delivery_attempt WHERE ended_at IS NOT NULL")

    async def live_until(self, condition, step_seconds=6 * 3600):
        async def holds():
            if found := await condition():
                return found
            await pass_time(self.harness.runtime, step_seconds)
            return None

        return await until(holds)

    async def live_until_all_end(self, step_seconds=6 * 3600):
        async def none_left():
            return not await self.harness.count("delivery WHERE finished_at IS NULL")

        await self.live_until(none_left, step_seconds)

    async def ends_of(self, results):
        """The set of these messages' states, each with the attempts that it has spent."""
        ids = [int(result.message_id) for result in results]
        return set(await self.harness.sql("SELECT state, spent FROM delivery WHERE id = ANY (:ids)", ids=ids))


@pytest.fixture
async def spare():
    async with SmtpSink() as sink:
        yield sink


@pytest.fixture
def start(harness, spare, start_vendor, broker, serve):
    """The stand-ins come first, so that they outlive the dispatchers."""

    async def start(dispatchers=1):
        await asyncio.gather(serve(enqueue.serve), *(serve(dispatcher.serve) for _ in range(dispatchers)))
        return Running(harness)

    return start


@pytest.fixture
async def with_fallback(harness, sink, spare):
    await harness.configure(providers=[sink.provider(fallback="spare"), spare.provider(name="spare", default=False)])


@pytest.fixture
def age_sends(monkeypatch):
    """`age_sends(3)` makes the sends that have begun so far three seconds older."""
    older_than, moved = ConcurrencyLimiter._older_than, {"at": 0, "seconds": 0}

    def with_moved_clock(self, seconds):
        aged = {one for one in older_than(self, seconds - moved["seconds"]) if one.waiting_since < moved["at"]}
        return older_than(self, seconds) | aged

    monkeypatch.setattr(ConcurrencyLimiter, "_older_than", with_moved_clock)
    return lambda seconds: moved.update(at=time.monotonic(), seconds=seconds)


def tried(message):
    return [(attempt.provider, attempt.outcome) for attempt in message.attempts]
