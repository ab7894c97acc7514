"""The client behaves the same over each of its transports."""

import asyncio

import pytest

from postroom_core.outbound.address_guard import GuardedTransport, GuardSettings, InternalAddressError
from postroom_core.outbound.client import MAX_REPLY_BYTES, HttpClient, NoReplyError
from postroom_core.outbound.http2 import Http2Transport
from postroom_core.outbound.oauth import TokenCache
from tests.support.smtp_sink import DROP, STALL
from tests.support.stand_ins import Apns
from tests.support.vendors.server import Answer, Vendor


class Http1Server(Vendor):
    def handle(self, request):
        return Answer(200, "x" * 4 * MAX_REPLY_BYTES)


class Http2Server(Apns):
    def handle(self, request):
        return Answer(200)


@pytest.fixture(params=["plain", "guarded", "http2"])
async def pair(request):
    async with (Http2Server if request.param == "http2" else Http1Server)() as server:
        transports = {
            "plain": lambda: None,
            "guarded": lambda: GuardedTransport(GuardSettings(allowed_networks="127.0.0.1/32")),
            "http2": lambda: Http2Transport(server.url),
        }
        client = HttpClient(transport=transports[request.param]())
        yield client, server
        await client.close()


async def test_a_reply_is_read_and_neither_its_redirect_nor_its_cookie_is_used(pair):
    client, server = pair
    server.script(Answer(307, {"why": "moved"}, {"location": server.url, "retry-after": "7", "set-cookie": "a=b"}))
    reply = await client.post(server.url, content=b"1")
    assert (reply.code(reply.string("why")), reply.retry_after, len(server.requests)) == ("307 moved", 7, 1)
    assert len((await client.post(server.url, content=b"2")).text) <= MAX_REPLY_BYTES
    assert "cookie" not in server.requests[1].headers


async def test_only_a_request_that_may_have_been_sent_is_unknown(pair):
    client, server = pair

    async def failure(**options):
        with pytest.raises(NoReplyError) as raised:
            await client.post(server.url, content=b"1", **options)
        return raised.value.outcome.verdict, raised.value.outcome.code

    server.script(DROP, STALL)
    assert await failure() == ("unknown", "disconnected")
    assert await failure(seconds=0.05) == ("unknown", "timeout")
    await server.stop()
    assert await failure() == ("transient", "no_connection")


async def test_the_guard_is_not_bypassed_by_a_proxy(monkeypatch):
    async with Http1Server() as server, Http1Server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(InternalAddressError):
            await HttpClient(transport=GuardedTransport(GuardSettings())).post(server.url)
        assert server.connections == proxy.connections == 0


async def test_sends_share_a_token_and_renew_it_once_when_it_is_refused_or_about_to_expire():
    grants = [("first", 3600), ("short-lived", 30), ("last", 3600)]

    async def fetch():
        await asyncio.sleep(0)
        return grants.pop(0)

    tokens = TokenCache(fetch)
    assert await asyncio.gather(tokens.current(), tokens.current()) == ["first"] * 2
    tokens.forget("first")
    assert [await tokens.current(), await tokens.current()] == ["short-lived", "last"]
    tokens.forget("first")
    assert await tokens.current() == "last"
