import aio_pika
import psycopg
import pytest

from tests.support.waiting import until


def test_each_database_starts_empty(empty_database_url):
    with psycopg.connect(empty_database_url) as connection:
        assert connection.execute("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").fetchone() == (0,)


async def test_the_vhost_carries_a_message(broker_url):
    async with await aio_pika.connect(broker_url) as connection:
        channel = await connection.channel()
        queue = await channel.declare_queue(exclusive=True)
        await channel.default_exchange.publish(aio_pika.Message(b"hello"), queue.name)
        assert (await until(lambda: queue.get(fail=False))).body == b"hello"


async def test_a_wait_that_runs_out_shows_its_condition():
    with pytest.raises(AssertionError, match=r"still \[\] after 0 s: .*sorted"):
        await until(lambda: sorted([]), timeout=0)


async def test_the_browser_runs_a_page(browser):
    page = await browser.new_page()
    await page.set_content("<button onclick='this.textContent = 6 * 7'>press</button>")
    await page.click("button")
    assert await page.inner_text("button") == "42"
