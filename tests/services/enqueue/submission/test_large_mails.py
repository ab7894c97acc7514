import asyncio
from email.message import EmailMessage
from email.policy import SMTP

import pytest

from postroom_core.runtime.worker import WORKERS
from postroom_enqueue.submission import handler, session
from postroom_enqueue.submission.mail_data import SMALL_MAIL_BYTES
from tests.support import costly
from tests.support.waiting import until

SMALL = b"Subject: Reset\r\n\r\nHello"


def with_attachment(size):
    message = EmailMessage(SMTP)
    message.set_content("Hello")
    message.add_attachment(b"x" * size, "application", "pdf", filename="invoice.pdf")
    return message.as_bytes()


async def test_only_a_few_large_mails_are_read_at_once_and_a_small_one_passes(harness, smtp, busy_workers):
    lines = [await smtp.logged_in() for _ in range(session.LARGE_MAILS_AT_ONCE)]
    large = asyncio.gather(*(line.send(with_attachment(2 * SMALL_MAIL_BYTES)) for line in lines))
    await until(lambda: len(WORKERS._waiting.get("shop", ())) >= session.LARGE_MAILS_AT_ONCE // 2)
    assert (await (await smtp.logged_in()).send(SMALL)).startswith("250 2.0.0 QUEUED")
    assert (len(WORKERS._waiting["shop"]), await harness.count("email_message")) == (
        session.LARGE_MAILS_AT_ONCE // 2,
        1,
    )
    await busy_workers.aclose()
    assert {reply[:16] for reply in await large} == {"250 2.0.0 QUEUED"}


@pytest.mark.usefixtures("short_render_limit")
async def test_html_that_takes_too_long_is_refused_for_good(smtp):
    html = costly.LONG_HTML[:-50_000].replace("\n", "\r\n").encode()
    reply = await (await smtp.logged_in()).send(b"Content-Type: text/html\r\n\r\n" + html)
    assert reply.startswith("550 5.6.0 html: takes more than 0.1 seconds to render")


async def test_a_mail_that_takes_too_long_to_take_apart_is_refused_and_the_refusal_stored(harness, smtp, monkeypatch):
    monkeypatch.setattr(handler, "TRANSLATE_SECONDS", 0.001)
    reply = await (await smtp.logged_in()).send(with_attachment(4_000_000))
    assert reply == "550 5.6.0 the mail takes more than 0.001 seconds to take apart (render_timeout)"
    assert await harness.count("command_refusal") == 1
