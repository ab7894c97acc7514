"""From a command to what the provider is given."""

from base64 import b64encode

from tests.support.harness import mail
from tests.support.mails import Delivered, assert_fit_for_any_server, raw_headers
from tests.support.smtp_sink import DROP
from tests.support.vendors.json_apis import Postmark, Resend, SendGrid
from tests.support.vendors.mime_apis import Gmail, Mailgun, Ses

TEXT = f"Grüße, 你好\n{'x' * 6000}\n.\n"
FILENAME = "Überweisung März – 検査.pdf"


async def test_an_awkward_command_arrives_whole_through_every_provider(start_vendor, start_sending, harness, sink):
    vendors = [await start_vendor(one) for one in (Ses, Postmark, SendGrid, Mailgun, Resend, Gmail)]
    providers = [sink.provider(), *(vendor.provider(default=False) for vendor in vendors)]
    await harness.configure(providers=providers)
    await start_sending()
    command = mail(
        to=[" Lee@Example.COM ", "Okafor, Ada (Billing) <ada@corp.local>", "kim@straße.example.com"],
        bcc=["lee@example.com", "audit@example.com"],
        subject="Échéance\r\nBcc: x@example.com\u2028end",
        text=TEXT,
        attachments=[{"filename": FILENAME, "content": b64encode(b"%PDF\0").decode()}],
    )
    results = await harness.submit([command | {"provider": provider["name"]} for provider in providers])
    messages = [await harness.reach(result, "SENT") for result in results]

    (raw,) = sink.received
    assert_fit_for_any_server(raw.data)
    assert "Bcc" not in raw_headers(raw.data)
    assert b"audit@" not in raw.data
    copies = [Delivered.from_mime(raw.data, raw.recipients, id_in_webhooks="Q1")]
    copies += [copy for vendor in vendors for copy in vendor.delivered]
    shown = ["Lee@example.com", "ada@corp.local", "kim@xn--strae-oqa.example.com"]
    for message, got in zip(messages, copies, strict=True):
        assert ([one.address for one in got.to], got.envelope) == (shown, [*shown, "audit@example.com"])
        assert got.to[1].name == "Okafor, Ada (Billing)"
        assert (got.subject, got.text) == ("Échéance Bcc: x@example.com end", TEXT)
        assert got.files == [(FILENAME, "application/pdf", b"%PDF\0", None)]
        assert (got.headers["X-Postroom-Id"], got.headers["Auto-Submitted"]) == (message.id, "auto-generated")
        assert (got.headers["Message-ID"], got.id_in_webhooks) == (message.rfc_message_id, message.provider_message_id)


async def test_a_lost_reply_from_resend_makes_no_second_copy(start_vendor, start_sending, harness):
    vendor = await start_vendor(Resend)
    await harness.configure(providers=[vendor.provider()])
    vendor.script(DROP, None, DROP)
    await start_sending()

    # Blind copies go in a request each. The first's reply is lost; at the retry, the second's.
    message = await harness.reach(await harness.submit(mail(to=[], bcc=["a@example.com", "b@example.com"])), "SENT")
    assert [attempt.outcome for attempt in message.attempts] == ["unknown", "unknown", "accepted"]
    assert [one.envelope for one in vendor.delivered] == [["a@example.com"], ["b@example.com"]]
