import pytest
from prometheus_client import REGISTRY

from postroom_core.admin import producers
from postroom_enqueue.backlog import MAX_NAMED_PRODUCERS, Backlog
from tests.support.harness import mail
from tests.support.scene import EVERYONE, TOMORROW


def urgent_mail(metric):
    return REGISTRY.get_sample_value(metric, {"channel": "email", "lane": "urgent"})


def by_producer(metric):
    families = REGISTRY.restricted_registry([metric]).collect()
    return {sample.labels["producer"]: sample.value for family in families for sample in family.samples}


async def test_mail_that_its_account_delays_is_late_and_a_paused_producers_is_not(harness, runtime):
    backlog = Backlog(runtime.database)
    await harness.submit([mail(), mail(send_after=TOMORROW), mail(send_after=TOMORROW)], "shop")
    await harness.submit(mail(), "other")
    await harness.sql("UPDATE delivery SET due_since = now() - interval '1h' WHERE id = 2")
    await backlog.run_once()
    an_hour, just_now = pytest.approx(3600, abs=60), pytest.approx(0, abs=60)
    assert (urgent_mail("postroom_backlog"), urgent_mail("postroom_oldest_due_seconds")) == (3, an_hour)

    await producers.pause(runtime, EVERYONE, "shop")
    await backlog.run_once()
    assert (urgent_mail("postroom_backlog"), urgent_mail("postroom_oldest_due_seconds")) == (1, just_now)
    assert by_producer("postroom_producer_backlog") == {"shop": 2, "other": 1}
    assert by_producer("postroom_producer_oldest_due_seconds") == {"shop": an_hour, "other": just_now}
    assert by_producer("postroom_producer_paused") == {"shop": 1}

    await producers.resume(runtime, EVERYONE, "shop")
    await harness.sql("UPDATE delivery SET state = 'SENT', finished_at = now()")
    await backlog.run_once()
    assert (urgent_mail("postroom_backlog"), urgent_mail("postroom_oldest_due_seconds")) == (0, 0)
    for metric in ("backlog", "oldest_due_seconds", "paused"):
        assert by_producer(f"postroom_producer_{metric}") == {}


async def test_only_the_largest_producers_are_named(harness, runtime):
    await harness.submit([mail()] * (MAX_NAMED_PRODUCERS + 10))
    await harness.sql(
        "UPDATE delivery SET queued_by = CASE WHEN id < 4 THEN 'z' WHEN id < 6 THEN '*' ELSE 'p' || id END"
    )
    await harness.sql(
        "INSERT INTO destination_health (channel, name, paused)"
        " SELECT DISTINCT 'producer', queued_by, true FROM delivery"
    )
    await Backlog(runtime.database).run_once()
    counts, paused = by_producer("postroom_producer_backlog"), by_producer("postroom_producer_paused")
    assert len(counts) == len(paused) == MAX_NAMED_PRODUCERS + 1
    assert (counts["z"], counts["*"], paused["*"]) == (3, 8, 7)
