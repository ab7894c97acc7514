from datetime import timedelta

from postroom_api.console.charts import hourly_chart
from postroom_core.access.visibility import EVERYTHING
from postroom_core.admin.statistics import count_sent, read_statistics
from tests.support.console import dispatch
from tests.support.harness import mail


async def test_the_figures_are_the_same_before_and_after_counting(harness, runtime):
    await harness.submit([mail()] * 6)
    await dispatch(runtime)
    ages = [timedelta(hours=hours) for hours in (0, 2, 2, 30, 160, 170)]
    await harness.sql("UPDATE delivery SET finished_at = now() - (CAST(:ages AS interval[]))[id]", ages=ages)
    async with runtime.database.transaction() as connection:
        before = await read_statistics(connection, EVERYTHING)
        while await count_sent(connection):
            pass
        assert await read_statistics(connection, EVERYTHING) == before
    assert await harness.count("email_sent_count") == 4
    assert (before.last_24_hours.sent, before.last_7_days.sent) == (3, 5)
    chart = hourly_chart(before.sent_per_hour[-24:])
    assert (chart.top, sorted(bar.height for bar in chart.bars)[-3:]) == (2, [0, 50, 100])


async def test_the_home_page(feedback, admin, harness, sink):
    for name in ("delivered", "hard", "complained"):
        await feedback.report("postmark", await feedback.sent("postmark", to=f"{name}@example.com"), name)
    await harness.configure(providers=[sink.provider(max_per_day=1000)])
    await harness.submit(mail())
    await dispatch(harness.runtime)
    page = await admin.open("/")
    assert "Sent 4 4 in 7 days" in page
    assert "999 left of 1,000 a day" in page
    assert "p***@example.com" in page
    assert "pat@" not in page.response.text
    assert "Suppressions: 2 since" in page.response.text
