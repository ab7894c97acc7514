import asyncio
import random
import threading

from postroom.commands import MAX_FILE_BYTES
from postroom_core.mime.recoding import encode_base64
from postroom_core.smtp_server.mail_data import SMALL_MAIL_BYTES
from postroom_enqueue.submission import handler, session
from tests.support.waiting import until

SMALL = b"Subject: Reset\r\n\r\nHello"


def with_attachment(size):
    head = b"Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n\r\nHello\r\n--b\r\n"
    head += b"Content-Type: application/pdf; name=invoice.pdf\r\nContent-Transfer-Encoding: base64\r\n\r\n"
    return head + encode_base64(random.Random(0).randbytes(size)) + b"\r\n--b--"


async def test_only_a_few_large_mails_are_read_at_once_and_a_small_one_passes(harness, start_smtp, monkeypatch):
    translate, may_go_on, waiting = handler.translate, threading.Event(), []

    def slow_if_large(data, *rest):
        if len(data) > SMALL_MAIL_BYTES:
            waiting.append(data)
            may_go_on.wait(30)
        return translate(data, *rest)

    monkeypatch.setattr(handler, "translate", slow_if_large)
    monkeypatch.setattr(handler, "TRANSLATED_AT_ONCE", session.LARGE_MAILS_AT_ONCE)
    smtp = await start_smtp()
    lines = [await smtp.logged_in() for _ in range(session.LARGE_MAILS_AT_ONCE)]
    large = asyncio.gather(*(line.send(with_attachment(2 * SMALL_MAIL_BYTES)) for line in lines))
    await until(lambda: len(waiting) >= session.LARGE_MAILS_AT_ONCE // 2)
    assert (await (await smtp.logged_in()).send(SMALL)).startswith("250 2.0.0 QUEUED")
    assert (len(waiting), await harness.count("email_message")) == (session.LARGE_MAILS_AT_ONCE // 2, 1)
    may_go_on.set()
    assert {reply[:16] for reply in await large} == {"250 2.0.0 QUEUED"}


async def test_the_largest_file_arrives_byte_for_byte(smtp, sink, start_sending):
    await start_sending()
    mail = with_attachment(MAX_FILE_BYTES)
    assert "QUEUED" in await (await smtp.logged_in()).send(mail)
    (got,) = await sink.wait_for(1)
    arrived = got.data.endswith(mail + b"\r\n")
    assert arrived
