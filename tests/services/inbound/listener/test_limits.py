import asyncio
from contextlib import suppress

from postroom_core.inbound.arrivals import MAX_MAIL_BYTES
from postroom_core.runtime.byte_limit import ByteLimit
from postroom_core.smtp_server.mail_data import SMALL_MAIL_BYTES
from postroom_inbound.listener import clients, session, store
from postroom_inbound.listener.clients import Client, RateLimit
from postroom_inbound.listener.settings import ListenerSettings
from tests.support.listener import SUPPORT
from tests.support.received import letter
from tests.support.waiting import until

RCPT = f"RCPT TO:<{SUPPORT}>"
LARGE = (b"x" * 1022 + b"\r\n") * (3 * SMALL_MAIL_BYTES // 1024)


async def test_one_stranger_takes_neither_every_connection_nor_the_others_turn(start_listener):
    port = await start_listener(max_connections=3, client_connections=2, client_recipients_per_minute=3)
    first, second, third = [await port.connect() for _ in range(3)]
    assert third.greeting.startswith("421 4.7.0 Too many connections from your address")
    other = await port.connect("127.0.0.2")
    assert (await port.connect("127.0.0.3")).greeting.startswith("421 4.3.2 Too many connections")

    assert await first.codes("MAIL FROM:<>", RCPT, RCPT) == ["250"] * 3
    assert await second.codes("MAIL FROM:<>", RCPT, RCPT, "QUIT") == ["250", "250", "450", "221"]
    assert (await other.send(LARGE)).startswith("250 ")
    assert await other.codes("MAIL FROM:<>", RCPT) == ["250", "450"]
    assert (await port.connect()).greeting.startswith("220 ")


async def test_the_server_in_front_is_not_throttled(start_listener):
    port = await start_listener(protocol="lmtp", client_connections=1, client_recipients_per_minute=1)
    lines = [await port.connect() for _ in range(3)]
    assert {reply[:3] for reply in await asyncio.gather(*(one.send(letter()) for one in lines))} == {"250"}
    probes = ["RCPT TO:<nobody@in.example.com>"] * (session.MAX_UNKNOWN_RECIPIENTS + 1)
    assert await lines[0].codes("MAIL FROM:<>", *probes, RCPT) == ["250", *["550"] * len(probes), "250"]


async def test_strangers_who_bring_no_mail_are_let_go(start_listener):
    port = await start_listener()
    guesses = ["RCPT TO:<nobody@in.example.com>"] * session.MAX_UNKNOWN_RECIPIENTS
    codes = await (await port.connect()).codes("MAIL FROM:<>", *guesses, RCPT)
    assert codes == ["250", *["550"] * len(guesses), "421"]
    assert (await (await port.connect()).codes(*["NOOP"] * session.MAX_COMMANDS))[-2:] == ["250", "421"]

    port = await start_listener(timeout_seconds=0.5)

    async def trickle(line, piece):
        """It is never idle, and sends less than a slow line would."""
        async with asyncio.timeout(20):
            while True:
                line.writer.write(piece)
                with suppress(TimeoutError):
                    while (reply := await asyncio.wait_for(line.reply(), 0.05)).startswith("250"):
                        pass
                    return reply

    slow = await port.connect()
    await slow.begin()
    chatty = await port.connect()
    replies = await asyncio.gather(trickle(slow, b"x\r\n"), trickle(chatty, b"NOOP\r\n"))
    assert {reply[:9] for reply in replies} == {"421 4.4.2"}


async def test_large_mails_wait_for_room_and_a_small_one_passes(start_listener, harness, monkeypatch):
    may_go_on, held, store_mail = asyncio.Event(), [], store.MailStore.store

    async def slow_if_large(self, raw, *rest):
        if len(raw) > SMALL_MAIL_BYTES:
            held.append(raw)
            await may_go_on.wait()
        await store_mail(self, raw, *rest)

    monkeypatch.setattr(store.MailStore, "store", slow_if_large)
    port = await start_listener()
    lines = [await port.connect(f"127.0.0.{number // 3 + 1}") for number in range(9)]
    large = asyncio.gather(*(line.send(LARGE) for line in lines))
    await until(lambda: len(held) >= session.LARGE_MAILS_AT_ONCE)
    assert (await (await port.connect()).send(letter())).startswith("250 ")
    assert len(held) == session.LARGE_MAILS_AT_ONCE
    may_go_on.set()
    assert {reply[:3] for reply in await large} == {"250"}
    assert await harness.count("inbound_content") == 10


async def test_slow_strangers_make_room_for_another_clients_large_mail(start_listener, monkeypatch):
    monkeypatch.setattr(session, "LARGE_MAIL_TURN_SECONDS", 0.01)
    room = ByteLimit(session.LARGE_MAILS_AT_ONCE * MAX_MAIL_BYTES)
    monkeypatch.setattr(session, "ByteLimit", lambda _: room)
    port = await start_listener()
    slow = [await port.connect(f"127.0.0.{number // 2 + 2}") for number in range(session.LARGE_MAILS_AT_ONCE)]
    for line in slow:
        await line.begin()
        line.writer.write(LARGE)
    await until(lambda: room._held[True].total() == len(slow) * MAX_MAIL_BYTES)
    assert (await asyncio.wait_for((await port.connect()).send(LARGE), 20)).startswith("250 ")
    replies = [asyncio.create_task(line.reply()) for line in slow]
    assert (await next(asyncio.as_completed(replies))).startswith("421 4.4.2 This mail is slow")
    for reply in replies:
        reply.cancel()


def test_an_allowance_comes_back_and_is_shared_by_an_ipv6_network(monkeypatch):
    now = 1000
    monkeypatch.setattr(clients, "time", type("Clock", (), {"monotonic": lambda: now}))
    one, same, other = (Client.at(peer, ListenerSettings()) for peer in ("2001:db8::1", "2001:db8::2", "2001:db8:1::1"))
    rate = RateLimit(60)
    rate.charge(one, 69)
    assert (rate.allows(same), rate.allows(other)) == (False, True)
    now += 9
    assert not rate.allows(one)
    now += 1
    assert rate.allows(one)
