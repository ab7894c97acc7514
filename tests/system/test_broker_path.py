from urllib.parse import urlsplit

from postroom.commands import EMAIL_SEND_BULK
from postroom_core.broker.topology import URGENT_EMAIL_COMMANDS
from tests.support.harness import ask, mail, publish


async def test_a_command_arrives_as_mail(start_sending, broker, sink):
    await start_sending()
    command = {"to": "Pat <pat@example.com>", "subject": "Grüße", "markdown": "**Hi**", "headers": {"X-Tag": "a"}}
    result = await ask(broker, command | {"cc": "Lee@example.com", "bcc": ["lee@example.com", "sam@example.com"]})
    assert (result["status"], result["reasons"]) == ("QUEUED", [])
    (arrived,) = await sink.wait_for(1)
    assert arrived.recipients == ["pat@example.com", "Lee@example.com", "sam@example.com"]
    expected = {
        "From": "hello@example.com",
        "To": "Pat <pat@example.com>",
        "Cc": "Lee@example.com",
        "Bcc": None,
        "Subject": "Grüße",
        "Message-ID": result["rfc_message_id"],
        "X-Postroom-Id": result["message_id"],
        "Auto-Submitted": "auto-generated",
        "X-Tag": "a",
        "List-Unsubscribe": None,
    }
    assert {name: arrived.message[name] for name in expected} == expected
    assert arrived.text.strip() == "Hi"
    assert "Hi</strong>" in arrived.html


async def test_an_array_gets_an_array_and_the_producer_is_the_brokers_user(start_sending, harness, broker, broker_url):
    await start_sending()
    user = urlsplit(broker_url).username
    commands = [mail(), mail(subject="a\0b"), mail(text="\ud83d"), mail()]
    results = await ask(broker, commands, EMAIL_SEND_BULK, user_id=user, content_type="text/plain")
    assert [result["status"] for result in results] == ["QUEUED", "REFUSED", "REFUSED", "QUEUED"]
    await harness.sink.wait_for(2)
    assert await harness.sql("SELECT DISTINCT producer, lane FROM email_message JOIN delivery USING (id)") == [
        (user, "bulk")
    ]
    assert await harness.count("command_refusal") == 2
    assert await ask(broker, []) == []


async def test_junk_and_a_vanished_reply_queue_are_each_handled_once(start_sending, harness, broker):
    await start_sending()
    for junk in (b"", b"\xff\xfe", b"{", b"17"):
        await publish(broker, junk, content_type="application/json", message_id="a\0b")
    await publish(broker, mail(), reply_to="gone")
    assert (await ask(broker, b"[" * 100_000))["reasons"][0]["code"] == "too_deep"
    await harness.sink.wait_for(1)
    assert (await harness.count("command_refusal"), await harness.count("email_message")) == (5, 1)
    queue = await broker.declare_queue(URGENT_EMAIL_COMMANDS.name, passive=True)
    assert queue.declaration_result.message_count == 0
