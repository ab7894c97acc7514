import asyncio

import httpx
import pytest
from sqlalchemy import text

from postroom_cli.stack.ports import free_port
from postroom_core.delivery.health import set_paused
from postroom_core.runtime import http_server
from postroom_core.runtime.settings import SettingError
from postroom_webhooks import provider_hooks, service
from tests.support.hooks import Post, Postmark
from tests.support.waiting import until

PATH = "/hooks/email/postmark/postmark"


async def start_post(feedback, *headers):
    reader, writer = await asyncio.open_connection("127.0.0.1", feedback.http.base_url.port)
    writer.write("\r\n".join([f"POST {PATH} HTTP/1.1", "Host: x", *headers, "", ""]).encode())
    return reader, writer


async def status_of(reader, writer):
    line = await asyncio.wait_for(reader.readline(), 20)
    writer.close()
    return int(line.split()[1])


async def test_the_role_needs_no_broker_and_names_a_port_that_is_taken(harness, serve, environ):
    vendor, port = Postmark(), free_port()
    await harness.configure(providers=[vendor.provider(default=True)])
    assert "POSTROOM_BROKER_URL" not in environ
    variables = {"POSTROOM_WEBHOOKS_PORT": str(port), vendor.variable: vendor.secret}
    runtime = await serve(service.serve, **variables)
    post = vendor.post("hard")
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        reply = await client.post(f"http://127.0.0.1:{port}{PATH}/", content=post.body, headers=post.headers)
    assert (reply.status_code, await harness.count("email_webhook_inbox")) == (200, 1)
    with pytest.raises(SettingError, match="POSTROOM_WEBHOOKS_PORT"):
        await service.serve(runtime)


async def test_an_unknown_provider_is_404_but_a_paused_or_disabled_one_receives(feedback):
    post = feedback.vendors["postmark"].post("hard")
    for kind, name in [
        ("postmark", "other"),
        ("postmark", "mailgun"),
        ("smtp", "relay"),
        ("x", "x"),
        ("postmark", "%00"),
    ]:
        assert (await feedback.post(kind, post, name)).status_code == 404
    assert (await feedback.http.get(PATH)).status_code == 405
    async with feedback.runtime.database.transaction() as connection:
        await set_paused(connection, "email", "postmark", True)
    assert (await feedback.post("postmark", post)).status_code == 200
    await feedback.harness.configure(providers=[feedback.harness.sink.provider()])
    assert (await feedback.post("postmark", feedback.vendors["postmark"].post("soft"))).status_code == 200
    assert len(await feedback.entries()) == 2


async def test_a_large_or_slow_body_is_refused_before_its_end(feedback, monkeypatch):
    limit, login = 5 * 1024 * 1024, feedback.vendors["postmark"].post("hard").headers
    assert (await feedback.post("postmark", Post(b" " * limit, login))).status_code == 200
    assert await status_of(*await start_post(feedback, f"Content-Length: {limit + 1}")) == 413
    reader, writer = await start_post(feedback, "Transfer-Encoding: chunked")
    writer.write(b"%x\r\n" % (2 * limit) + b" " * (limit + 1))
    assert await status_of(reader, writer) == 413
    monkeypatch.setattr(http_server, "BODY_SECONDS", 0.05)
    assert await status_of(*await start_post(feedback, "Content-Length: 10")) == 408
    assert len(await feedback.entries()) == 1


async def test_large_bodies_share_a_limit_that_single_events_pass(feedback, monkeypatch):
    monkeypatch.setattr(provider_hooks, "MAX_HELD_BYTES", 300_000)
    small = feedback.vendors["postmark"].post("hard")

    async def large_is(status):
        return (await feedback.post("postmark", Post(b" " * 150_000, small.headers))).status_code == status

    _, writer = await start_post(feedback, "Content-Length: 250000")
    writer.write(b" " * 200_000)
    await writer.drain()
    assert (await feedback.post("postmark", small)).status_code == 200
    assert await large_is(503)
    writer.close()
    await until(lambda: large_is(200))


async def test_the_answer_waits_for_the_commit_and_a_database_fault_asks_for_a_repeat(feedback):
    post = feedback.vendors["mailgun"].post("hard")
    async with feedback.runtime.database.transaction() as connection:
        await connection.execute(text("LOCK email_webhook_inbox"))
        reply = asyncio.create_task(feedback.post("mailgun", post))
        blocked = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
        ((pid,),) = await until(lambda: feedback.harness.sql(blocked))
        assert not reply.done()
        await feedback.harness.sql("SELECT pg_terminate_backend(:pid)", pid=pid)
        assert (await reply).status_code == 503
    assert await feedback.entries() == []
    # The token was not used up by the post that failed.
    assert (await feedback.post("mailgun", post)).status_code == 200
    assert len(await feedback.entries()) == 1
