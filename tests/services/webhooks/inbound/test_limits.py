import asyncio
from collections import Counter
from contextlib import suppress

import httpx
import pytest
from sqlalchemy import text

from postroom_cli.stack.ports import free_port
from postroom_core.runtime import http_server
from postroom_webhooks import service
from postroom_webhooks.inbound import hooks as hooks_module
from postroom_webhooks.inbound import resend, vendor
from postroom_webhooks.inbound.forms import MAX_FIELDS, Form
from postroom_webhooks.inbound.vendor import MAX_POST_BYTES, NoMailError
from tests.support.hooks import SNS
from tests.support.inbound_hooks import InboundHooks
from tests.support.mail_posts import AWKWARD_MAIL, SesPoster, multipart
from tests.support.processes import Service
from tests.support.received import letter
from tests.support.tls import Authority, https_proxy
from tests.support.waiting import until

MIB = 1024 * 1024


async def start_post(hooks, kind, length, headers=None):
    """Sends only the headers."""
    reader, writer = await asyncio.open_connection("127.0.0.1", hooks.http.base_url.port)
    size = {"Content-Length": length} if length else {"Transfer-Encoding": "chunked"}
    lines = "".join(f"{name}: {value}\r\n" for name, value in (size | (headers or {})).items())
    writer.write(f"POST /hooks/inbound/{kind}/{kind} HTTP/1.1\r\nHost: x\r\n{lines}\r\n".encode())
    return reader, writer


async def status_of(reader, writer):
    line = await asyncio.wait_for(reader.readline(), 20)
    writer.close()
    return int(line.split()[1])


async def test_what_the_headers_rule_out_is_refused_before_the_body(inbound_hooks, monkeypatch):
    hooks = inbound_hooks
    for kind in ("postmark", "sendgrid", "resend"):
        assert await status_of(*await start_post(hooks, kind, 1000)) == 401
    for kind, poster in hooks.posters.items():
        limit = MIB if kind in ("ses", "resend") else MAX_POST_BYTES
        assert await status_of(*await start_post(hooks, kind, limit + 1, poster.mail(b"x").headers)) == 413
    reader, writer = await start_post(hooks, "ses", None)
    writer.write(b"%x\r\n" % (2 * MIB) + b" " * (MIB + 1))
    assert await status_of(reader, writer) == 413
    # This is more than a post of events may hold.
    assert (await hooks.deliver("postmark", b"x" * 6 * MIB)).raw == b"x" * 6 * MIB
    monkeypatch.setattr(http_server, "BODY_SECONDS", 0.05)
    assert await status_of(*await start_post(hooks, "ses", 10)) == 503


async def test_a_mail_that_is_too_large_is_kept_up_to_the_limit(inbound_hooks, monkeypatch):
    for module in (vendor, resend):
        monkeypatch.setattr(module, "MAX_MAIL_BYTES", len(AWKWARD_MAIL))
    for kind in ("postmark", "sendgrid", "mailgun", "resend"):
        for more, problem in [(b"", None), (b"x", "too_large")]:
            envelope, raw = await inbound_hooks.deliver(kind, AWKWARD_MAIL + more)
            assert (envelope.problem, raw) == (problem, AWKWARD_MAIL), kind


async def test_stalled_posts_keep_out_no_events_no_unsubscribes_and_no_other_vendor(
    inbound_hooks, feedback, monkeypatch
):
    hooks, large = inbound_hooks, letter() + b"x" * 300_000
    link = await feedback.link()
    monkeypatch.setattr(hooks_module, "MAX_HELD_BYTES", 600_000)
    monkeypatch.setattr(hooks_module, "MAX_POSTS_PER_KIND", 3)

    async def mailgun_answers(raw, status):
        return await hooks.post("mailgun", hooks.posters["mailgun"].mail(raw)) == status

    # Announcing a body takes no room, but sending it does.
    stalled = [(await start_post(hooks, "mailgun", MAX_POST_BYTES))[1]]
    assert await mailgun_answers(large, 200)
    stalled[0].write(b" " * 500_000)
    await stalled[0].drain()
    assert await mailgun_answers(letter(), 200)
    await until(lambda: mailgun_answers(large, 503))
    stalled += [(await start_post(hooks, "mailgun", 1000))[1] for _ in range(2)]
    await until(lambda: mailgun_answers(letter(), 503))
    await hooks.stored()
    for kind, raw in [("postmark", large), ("resend", large), ("ses", letter()), ("sendgrid", letter())]:
        await hooks.deliver(kind, raw)
    assert (await feedback.post("mailgun", feedback.vendors["mailgun"].post("hard"))).status_code == 200
    assert (await hooks.http.post(link, data={"List-Unsubscribe": "One-Click"})).status_code == 200
    for writer in stalled:
        writer.close()
    await until(lambda: mailgun_answers(large, 200))


def test_a_form_that_is_made_to_be_slow_is_refused():
    post = multipart({"a": "b"})
    for content_type, body in [
        ("application/x-www-form-urlencoded", b"&" * (MAX_FIELDS + 1)),
        (post.headers["Content-Type"], b"\r\n--xYzZY\r\n\r\n" * (MAX_FIELDS + 2)),
        (post.headers["Content-Type"], b"\r\n--xYzZY-x" * 2 * MAX_FIELDS + b"\r\n" + post.body),
        (post.headers["Content-Type"], post.body.replace(b"form-data", b"x" * 9000)),
        (post.headers["Content-Type"], post.body[:-5]),
    ]:
        with pytest.raises(NoMailError):
            Form(content_type, body)


async def test_the_answer_waits_for_the_commit_and_leaves_a_connection_to_events(inbound_hooks, feedback, serve):
    hooks, port = inbound_hooks, free_port()
    await serve(service.serve, **hooks.variables, POSTROOM_WEBHOOKS_PORT=str(port), POSTROOM_DATABASE_CONNECTIONS="2")
    hooks.http.base_url = f"http://127.0.0.1:{port}"
    posts = [hooks.posters["mailgun"].mail(letter()) for _ in range(3)]
    async with hooks.harness.runtime.database.transaction() as connection:
        await connection.execute(text("LOCK inbound_content"))
        replies = [asyncio.create_task(hooks.post("mailgun", post)) for post in posts]
        blocked = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
        ((pid,),) = await until(lambda: hooks.harness.sql(blocked))
        assert (await feedback.post("mailgun", feedback.vendors["mailgun"].post("hard"))).status_code == 200
        assert not any(reply.done() for reply in replies)
        await hooks.harness.sql("SELECT pg_terminate_backend(:pid)", pid=pid)
        await asyncio.wait(replies, return_when=asyncio.FIRST_COMPLETED)
    assert sorted(await asyncio.gather(*replies)) == [200, 200, 503]
    # The token was not used up by the post that failed.
    assert [await hooks.post("mailgun", post) for post in posts] == [200] * 3
    assert len(await hooks.stored()) == 3


@pytest.fixture
async def local_sns(tmp_path):
    """These variables make a real process fetch SNS's certificate from here, through a proxy on loopback."""
    authority, certificate = Authority(tmp_path), SesPoster().certificate

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(certificate), certificate))
        writer.close()

    context = authority.server_context("sns", f"DNS:{SNS.removeprefix('https://')}")
    async with (
        await asyncio.start_server(answer, "127.0.0.1", 0, ssl=context) as server,
        https_proxy(server.sockets[0].getsockname()[1]) as proxy,
    ):
        # The names in lower case win over those in upper case.
        yield {"https_proxy": f"http://127.0.0.1:{proxy}", "no_proxy": "127.0.0.1", "SSL_CERT_FILE": authority.file}


async def test_kill_9_under_traffic_loses_no_mail_that_got_a_200(harness, environ, local_sns):
    hooks, port = InboundHooks(harness), free_port()
    process = Service(environ | local_sns | hooks.variables | {"POSTROOM_WEBHOOKS_PORT": str(port)}, "webhooks")
    answered, unanswered, answered_by = [], [], Counter()

    async def keep_posting(kind):
        with suppress(httpx.TransportError):
            while len(answered) < 2000:
                raw = letter()
                unanswered.append(one := (kind, hooks.posters[kind].mail(raw), raw))
                assert await hooks.post(*one[:2]) == 200
                unanswered.remove(one)
                answered.append(raw)
                answered_by[kind] += 1

    client = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, verify=False, timeout=30)
    async with hooks.posters["resend"].serving(), client as hooks.http:
        await hooks.configure()
        try:
            await process.start()
            traffic = asyncio.gather(*map(keep_posting, [*hooks.posters] * 3))
            await until(lambda: all(answered_by[kind] >= 12 for kind in hooks.posters) or traffic.done())
            await process.end()
            await traffic
            stored = [one.raw for one in await hooks.stored()]
            assert (set(answered) - set(stored), len(unanswered)) == (set(), 15)
            await process.start()
            assert {await hooks.post(kind, post) for kind, post, _ in unanswered} == {200}
        finally:
            await process.end()
    stored += [one.raw for one in await hooks.stored()]
    assert sorted(stored) == sorted(answered + [raw for *_, raw in unanswered])
