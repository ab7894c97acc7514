from datetime import UTC, datetime, timedelta
from random import Random

from postroom_core.access.visibility import EVERYTHING
from postroom_core.email.search import MessageFilter, find_message_ids
from tests.support.harness import mail

START = datetime(2027, 3, 14, tzinfo=UTC)


async def test_a_span_of_time_finds_exactly_its_mail_despite_gaps_and_ids_out_of_order(harness):
    random = Random(1)

    async def found(**span):
        async with harness.runtime.database.autocommit() as connection:
            return await find_message_ids(connection, EVERYTHING, MessageFilter(**span), limit=1000)

    assert await found(since=START) == await found(until=START) == []
    await harness.submit([mail()] * 200)
    await harness.sql("DELETE FROM delivery WHERE id % 7 = 0 OR id BETWEEN 60 AND 130")
    ids = await found()
    times = {id: START + timedelta(minutes=id * 3 + random.uniform(0, 20)) for id in ids}
    await harness.sql(
        "UPDATE delivery SET created_at = at FROM unnest(CAST(:ids AS bigint[]), CAST(:times AS timestamptz[]))"
        " AS new (id, at) WHERE delivery.id = new.id",
        ids=ids,
        times=list(times.values()),
    )
    for _ in range(40):
        since, until = sorted(START + timedelta(minutes=random.uniform(-60, 700)) for _ in range(2))
        assert await found(since=since, until=until) == [id for id in ids if since <= times[id] < until]
    extremes = {"since": datetime(1, 1, 1, tzinfo=UTC), "until": datetime(9999, 12, 31, 23, 59, tzinfo=UTC)}
    assert await found(**extremes) == ids
