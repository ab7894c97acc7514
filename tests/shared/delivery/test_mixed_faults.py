"""Stubborn deliveries and outages at random, on a moved clock with the default timers."""

from random import Random

import pytest

from postroom.enums import Category
from postroom_core.delivery.channel import Destination
from postroom_core.delivery.lease_reaper import LeaseReaper
from postroom_core.delivery.model import AddressHashes, Priority
from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.delivery.poller import Poller
from postroom_core.delivery.scheduler import ChannelScheduler
from postroom_core.delivery.sender import Sender
from tests.support.engine import pass_time, turn

USUAL_SENDER = 1
ACCEPTED = Outcome(Verdict.ACCEPTED)
STUBBORN = [
    Outcome(Verdict.TRANSIENT, "451", "greylisted", cause=Cause.DELIVERY),
    Outcome(Verdict.TRANSIENT, "554", "relay access denied"),
    Outcome(Verdict.ACCOUNT_FAULT, "550", "sender refused"),
    Outcome(Verdict.PERMANENT, "552", "we do not like it"),
    Outcome(Verdict.UNKNOWN, "disconnected"),
    Outcome(Verdict.THROTTLED, "450", "slow down"),
]
OUTAGES = [
    Outcome(Verdict.TRANSIENT, "no_connection"),
    Outcome(Verdict.ACCOUNT_FAULT, "401"),
    Outcome(Verdict.ACCOUNT_FAULT, "403", "account suspended"),
    Outcome(Verdict.TRANSIENT, "500", "words that nobody has seen"),
    Outcome(Verdict.PERMANENT, "400", "other words that nobody has seen"),
    Outcome(Verdict.THROTTLED, "429", "too many messages"),
]


class World:
    def __init__(self, runtime, deliveries, channel, random):
        self.runtime, self.deliveries, self.channel, self.random = runtime, deliveries, channel, random
        self.outage, self.answers = None, {}
        channel.known = {
            "main": Destination("main", max_connections=random.choice([2, 20]), default_sender=USUAL_SENDER)
        }
        channel.answer = self.answer
        sender = Sender(runtime, channel)
        self.schedulers = ChannelScheduler(runtime, sender, on_work=lambda _: None)
        self.poller, self.reaper = Poller(runtime, {channel.name: self.schedulers}), LeaseReaper(runtime, sender)

    async def answer(self, id, _):
        return self.outage or self.answers[id]

    async def add(self, count, answer=ACCEPTED, *, priority=None):
        """Good deliveries all differ. Stubborn ones may share a sender, a domain or a recipient."""
        random, ids = self.random, []
        shared = [
            random.randrange(2, 30000) if answer is not ACCEPTED and random.random() < 0.4 else None for _ in "sdr"
        ]
        for _ in range(count):
            hashes = AddressHashes(
                shared[0] or USUAL_SENDER, *(one or random.randrange(2, 30000) for one in shared[1:])
            )
            own = priority or random.choice([Priority.SECURITY, Priority.URGENT, Priority.BULK])
            lane, category = own.lane, Category.SECURITY if own is Priority.SECURITY else None
            ids += await self.deliveries.add(lane=lane, category=category, hashes=hashes, producer=random.choice("ab"))
        self.answers |= dict.fromkeys(ids, answer)
        return ids

    async def live(self, *steps):
        for seconds in steps:
            await pass_time(self.runtime, seconds)
            await self.reaper.run_once()
            await self.poller.run_once()
            await turn(self.schedulers)

    async def states(self, ids):
        return {row.state for row in await self.deliveries.rows() if row.id in ids}

    async def live_until_sent(self, ids, steps):
        for seconds in steps:
            await self.live(seconds)
            if await self.states(ids) == {"SENT"}:
                return
        pytest.fail(f"{ids} are still {await self.states(ids)}")


@pytest.mark.parametrize("seed", range(6))
async def test_good_mail_never_waits_for_bad_all_mail_ends_and_an_outage_costs_none(runtime, deliveries, channel, seed):
    random = Random(seed)
    world = World(runtime, deliveries, channel, random)
    good, bad, refused_in_new_words = [], [], set()
    for round in range(3):
        for answer in random.sample(STUBBORN, 2):
            bad += await world.add(random.choice([1, 3, 12]), answer)
        await world.live(1, *random.sample([1, 5, 70, 400, 4000], 2))
        # Different deliveries that are each told to slow down look like a throttle, until each has been tried once.
        rows = await deliveries.rows()
        untried = sum(not row.attempt and world.answers[row.id].verdict is Verdict.THROTTLED for row in rows)
        reset, receipt = await world.add(1, priority=Priority.SECURITY), await world.add(1, priority=Priority.URGENT)
        good += reset + receipt
        await world.live_until_sent(reset, [1])
        await world.live_until_sent(receipt, [1] * 3 + [5] * (untried + 1))

        world.outage = OUTAGES[(seed + 2 * round) % len(OUTAGES)]
        good += (held := await world.add(12))
        if world.outage.verdict is Verdict.PERMANENT:
            refused_in_new_words |= set(held)
        await world.live(1, 1, 5, 70, 70, 400, *[20_000] * random.choice([0, 7]))
        assert await world.states(held) == {"WAITING"}
        world.outage = None
        await world.live_until_sent(held, [301] * (2 * len(bad) + 2))

    for _ in range(40):
        if await world.states(bad) == {"DEAD_LETTER"}:
            break
        good += await world.add(1, priority=Priority.URGENT)
        await world.live(20_000, 6)
    rows = {row.id: row for row in await deliveries.rows()}
    assert {rows[id].state for id in bad} == {"DEAD_LETTER"}
    assert {(rows[id].state, rows[id].spent) for id in good} == {("SENT", 1)}
    # The first final refusals in new words are believed, and taken back, when the other evidence is slow to come.
    assert {one.id for one in channel.settled if one.state == "DEAD_LETTER"} - set(bad) <= refused_in_new_words
