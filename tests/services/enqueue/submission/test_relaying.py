"""A submitted mail on its way through intake, the store and the dispatcher."""

import random
import re
from base64 import b64decode, b64encode, urlsafe_b64decode
from dataclasses import replace

import pytest

from postroom_cli.operator import local_caller
from postroom_core.access.callers import Caller
from postroom_core.admin import messages
from postroom_core.admin.erasure.erase import erase
from postroom_core.admin.rekey import rekey
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.email import provider as provider_module
from postroom_core.email.submitted import MAX_INLINE_BODY_BYTES
from postroom_core.mime.builder import build_mime
from postroom_core.runtime.keyring import generate_key
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher.transports.log import LogTransport
from postroom_enqueue.submission.envelope import Envelope
from postroom_enqueue.submission.handler import SubmissionHandler
from tests.support.console import dispatch
from tests.support.harness import mail
from tests.support.suppressions import add_suppression
from tests.support.vendors.json_apis import Postmark
from tests.support.vendors.mime_apis import Gmail, Mailgun, Ses

PAT, SAM = "pat@example.com", "sam@example.com"
HEAD = b"From: App <app@example.com>\r\nTo: pat@example.com\r\nSubject: Test\r\nMIME-Version: 1.0\r\n"
IDENTITY = b"Date: Fri, 25 Dec 2026 10:00:00 +0100\r\nMessage-ID: <1@app.test>\r\n"
NEWSLETTER = HEAD + (
    b"List-Unsubscribe: <https://app.example.com/leave/3>\r\nList-Unsubscribe-Post: List-Unsubscribe=One-Click\r\n"
    b"Auto-Submitted: auto-replied\r\nSender: desk@example.com\r\nList-Id: <news.example.com>\r\n\r\nNews\r\n"
)
SIGNED = HEAD + (
    b'Content-Type: multipart/signed; boundary=b; protocol="application/pgp-signature"\r\n\r\n'
    b"--b\r\nContent-Type: text/html\r\n\r\n<a href=x>Signed</a> \r\n"
    b"--b\r\nContent-Type: application/pgp-signature\r\n\r\nSIGNATURE\r\n--b--\r\n"
)
REPORT = HEAD + (
    b"Content-Type: multipart/report; report-type=delivery-status; boundary=b\r\n\r\n--b\r\n\r\nNot delivered\r\n"
    b"--b\r\nContent-Type: message/delivery-status\r\n\r\nAction: failed\r\nStatus: 5.1.1\r\n--b--\r\n"
)
LABELLED = [("iso-8859-1", "cp1252", "“€5” – ok"), ("iso-8859-8-i", "iso8859-8", "שלום"), ("gb2312", "gbk", "朱镕")]
LONG_TEXT = (b"x" * 98 + b"\r\n") * (MAX_INLINE_BODY_BYTES // 99)


def in_base64(label, codec, text):
    head = f"Content-Type: text/plain; charset={label}\r\nContent-Transfer-Encoding: base64\r\n\r\n"
    return HEAD + head.encode() + b64encode(text.encode(codec)) + b"\r\n"


def with_file(content):
    head = b"Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\nContent-Type: text/html\r\n\r\n<p>Hi</p>\r\n"
    return HEAD + head + b"--b\r\nContent-Type: text/csv; name=a.csv\r\n\r\n" + content + b"\r\n--b--\r\n"


@pytest.fixture
async def submit(harness):
    """Goes straight to the handler, and gives its reply."""
    handler = SubmissionHandler(harness.runtime)
    shop = Caller("shop", "key:shop#1", frozenset())
    yield lambda data, *to, sender="app@example.com": handler.submit(data, Envelope(sender, to or [PAT]), shop)
    await handler.close()


@pytest.fixture
def relay(submit, harness, sink):
    """Gives what reached the sink."""

    async def relay(*arguments, **options):
        assert "QUEUED" in (reply := await submit(*arguments, **options)), reply
        await dispatch(harness.runtime)
        return sink.received.pop()

    return relay


def random_body(chance):
    """Whatever SMTP can carry: lines of up to 998 bytes, without a NUL or a CR or LF of their own."""
    awkward = [b"", b".", b"..", b". ", b".x", b" ", b"\t ", b"From me", b"--b", b"--b--", b"=", b"Bcc: x", b"QUIT"]
    awkward += [b"." * 998, b"Content-Transfer-Encoding: base64", b"Content-Type: multipart/signed; boundary=b"]

    def line():
        noise = chance.randbytes(chance.choice([3, 80, 998])).translate(None, b"\0\r\n")
        return chance.choice([noise, *chance.sample(awkward, 2)]) + b"\r\n"

    return b"".join(line() for _ in range(chance.choice([0, 1, 2, 10, 10, 50, 50, 3000])))


async def test_any_body_arrives_byte_for_byte(smtp, harness, sink):
    chance, line, bodies = random.Random(16), await smtp.logged_in(), {}
    types = [b"text/plain", b"text/html; charset=klingon", b"image/png", b"message/rfc822", b"nonsense"]
    types += [b"multipart/%b; boundary=b" % subtype for subtype in (b"mixed", b"signed", b"report")]
    encodings = [b"7bit", b"8bit", b"binary", b"base64", b"quoted-printable", b"x-uuencode"]
    for number in range(100):
        head = b"Subject: %d\r\nContent-Type: %b\r\n" % (number, chance.choice(types))
        head += b"Content-Transfer-Encoding: %b\r\n\r\n" % chance.choice(encodings)
        data = bodies[number] = head + random_body(chance)
        assert "QUEUED" in await line.send(data.replace(b"\n.", b"\n..")[:-2])
    await dispatch(harness.runtime)
    arrived = [one.data[one.data.index(b"Subject: ") :] for one in sink.received]
    assert sorted(arrived) == sorted(bodies.values())
    assert all(("BODY=8BITMIME" in one.options) != one.data.isascii() for one in sink.received)


async def test_the_senders_own_headers_and_envelope_sender_stay_and_steering_headers_go(relay):
    steering = b"Bcc: b@x.test\r\nResent-Bcc: c@x.test,\r\n d@x.test\r\nX-SMTPAPI: {}\r\nx-ses-configuration-set: a\r\n"
    steering += b"Return-Path: <e@x.test>\r\nX-Postroom-Id: 7\r\nX-Postroom-Category: MARKETING\r\n"
    got = await relay(IDENTITY + steering + NEWSLETTER, PAT, SAM, sender="bounces+7@example.com")
    token = got.message["X-Postroom-Bounce"].encode()
    assert got.data == b"X-Postroom-Id: 1\r\nX-Postroom-Bounce: %b\r\n" % token + IDENTITY + NEWSLETTER
    assert (got.sender, got.recipients) == ("bounces+7@example.com", [PAT, SAM])
    got = await relay(REPORT, sender="")
    assert got.data.endswith(REPORT) and got.sender == ""
    assert got.message.keys()[:4] == ["X-Postroom-Id", "X-Postroom-Bounce", "Date", "Message-ID"]


async def test_cron_mail_gets_the_envelopes_addresses(relay):
    cron = "From: root (Cron Daemon)\nTo: root\nSubject: Cron <root@box> backup\n\n‘/’ is full.\n".encode()
    got = await relay(cron, sender="cron@example.com")
    assert (got.message["From"], got.message["To"]) == ("Cron Daemon <cron@example.com>", PAT)
    assert (got.message["Subject"], got.text) == ("Cron <root@box> backup", "‘/’ is full.\n")
    got = await relay(cron, sender="root@box")
    assert got.message["From"] == got.sender == "hello@example.com"


async def test_a_label_is_read_as_mail_programs_read_it(harness, relay):
    for id, (*charset, text) in enumerate(LABELLED, 1):
        assert (await relay(data := in_base64(*charset, text))).data.endswith(data)
        assert (await messages.read_body(harness.runtime, local_caller(), id)).text == text


async def test_sender_rules_cover_every_sender(harness, sink, relay, submit):
    for section in (
        {"providers": [sink.provider(sending_domain="example.com")]},
        {"providers": [sink.provider()], "producers": [{"name": "*", "senders": ["@example.com"]}]},
    ):
        await harness.configure(**section)
        for forged in (b"Sender: ceo@bank.test", b"From: ceo@bank.test", b"From : a@example.com, ceo@bank.test"):
            assert "(sender_not_allowed)" in await submit(HEAD + forged + b"\r\n\r\nHi\r\n")
        assert "(sender_not_allowed)" in await submit(b"From: root\r\n\r\nHi\r\n", sender="ceo@bank.test")
        assert (await relay(NEWSLETTER, sender="ceo@bank.test")).sender == "app@example.com"
    assert await harness.count("command_refusal") == 8


async def test_a_server_that_refuses_the_envelope_sender_is_given_the_from(sink, relay):
    for step, reply in [("MAIL", "501 Invalid MAIL FROM address"), ("RCPT", "553 5.7.1 Sender address rejected")]:
        sink.rule = lambda at, sender, _, step=step, reply=reply: (
            (at == step and sender != "app@example.com" and reply) or None
        )
        for sender in ("", "bounces@example.com"):
            assert (await relay(NEWSLETTER, sender=sender)).sender == "app@example.com"


async def test_optional_mail_gets_our_unsubscribe_header_unless_it_has_one(harness, relay, submit):
    await harness.configure(producers=[{"name": "*", "default_category": "MARKETING"}])
    got = await relay(HEAD + b"\r\nOffer\r\n")
    assert got.message["List-Unsubscribe"].strip().startswith("<https://mail.example.com/hooks/email/unsubscribe/")
    assert (got.message["List-Unsubscribe-Post"], got.text) == ("List-Unsubscribe=One-Click", "Offer\n")
    assert "(one_recipient_only)" in await submit(HEAD + b"\r\nOffer\r\n", PAT, SAM)
    assert b"/hooks/email/unsubscribe/" in (await relay(HEAD + b"List-Unsubscribe: none\r\n\r\nOffer\r\n")).data
    got = await relay(HEAD + b"List-Unsubscribe: <mailto:stop@example.com>\r\n\r\nOffer\r\n")
    assert got.data.count(b"List-Unsubscribe") == 1


async def test_a_default_category_yields_to_the_commands_and_the_templates(harness, submit):
    templates = [{"name": "receipt", "subject": "Receipt", "body": "Thanks"}]
    templates.append(templates[0] | {"name": "tip", "category": "NOTIFICATION"})
    await harness.configure(producers=[{"name": "*", "default_category": "security"}], templates=templates)
    await submit(NEWSLETTER)
    await submit(b"X-Postroom-Category: TRANSACTIONAL\r\n" + NEWSLETTER)
    await harness.submit(
        [mail(), mail(category="NOTIFICATION"), *({"to": PAT, "template": one["name"]} for one in templates)]
    )
    stored = [category for (category,) in await harness.sql("SELECT category FROM email_message ORDER BY id")]
    assert stored == ["SECURITY", "TRANSACTIONAL", "SECURITY", "NOTIFICATION", "TRANSACTIONAL", "NOTIFICATION"]


async def test_a_retry_that_was_written_anew_is_a_repeat(submit):
    key = b"X-Postroom-Idempotency-Key: k\r\n"
    assert "QUEUED" in await submit(key + with_file(b"1"))
    assert "DUPLICATE" in await submit(key + IDENTITY + with_file(b"1").replace(b"=b", b"=c").replace(b"--b", b"--c"))
    assert "(idempotency_conflict)" in await submit(key + with_file(b"2"))


async def test_staging_redirects_the_envelope_and_the_headers(environ, relay):
    environ["POSTROOM_REDIRECT_TO"] = "qa@example.com"
    got = await relay(b"Cc: sam@example.com\r\n" + SIGNED, PAT, SAM)
    assert (got.recipients, got.message["To"], got.message["Cc"]) == (["qa@example.com"], "qa@example.com", None)
    assert got.message["X-Postroom-Original-To"] == f"{PAT}, {SAM}"
    assert got.data.endswith(SIGNED.removeprefix(HEAD))


@pytest.mark.parametrize("content", [b"small", LONG_TEXT], ids=["small", "large"])
async def test_it_is_encrypted_rekeyed_resent_and_erased(harness, environ, sink, relay, submit, canary, content):
    secret = canary.value.encode()
    data = b"X-Note: %b\r\n" % secret + with_file(secret + b"\r\n" + content).replace(b"Test", secret)
    first = await relay(b"X-Postroom-Category: SECURITY\r\n" + IDENTITY + data)
    for fault in (
        b"Sender: %b@x.test, \xff\r\nX-Postroom-Category: %b\r\n",
        b"%b: \0\r\nX-Postroom-Idempotency-Key: \xff%b\r\n",
    ):
        assert canary.watch(await submit(fault % (secret, secret) + data)).startswith("550")
    assert canary.shows_in(first.data) and await canary.sightings() == []
    assert await harness.count("email_attachment") == (content is LONG_TEXT)

    new_key = generate_key()
    async with Runtime(environ | {"POSTROOM_SECRET_KEYS": f"{new_key},{environ['POSTROOM_SECRET_KEYS']}"}) as both:
        await rekey(both, local_caller())
    async with Runtime(environ | {"POSTROOM_SECRET_KEYS": new_key}) as runtime:
        copy = await messages.resend(runtime, local_caller(), 1)
        await dispatch(runtime)
        (got,) = sink.received
        assert got.data.endswith(data) and b"Fri, 25 Dec 2026 10:00:00 +0100" not in got.data
        assert (got.message.get_all("Message-ID"), len(got.message.get_all("Date"))) == ([copy.rfc_message_id], 1)
        await erase(runtime, local_caller(), [PAT])
    assert [await harness.count(table) for table in ("email_content", "email_attachment")] == [0, 0]


async def test_erasure_finds_a_person_in_encoded_text_and_takes_them_out_of_waiting_mail(harness, sink, relay, submit):
    await relay(in_base64("utf-8", "utf-8", "Ask lee@example.com"), PAT)
    await relay(HEAD + b"Content-Type: text/plain; charset=latin1\r\n\r\nGr\xfc\xdfe\r\n")
    await submit(b"Cc: Lee <lee@example.com>\r\n" + SIGNED, PAT, "lee@example.com")
    await erase(harness.runtime, local_caller(), ["lee@example.com"])
    assert await harness.sql("SELECT message_id FROM email_content ORDER BY 1") == [(2,), (3,)]
    await dispatch(harness.runtime)
    (got,) = sink.received
    assert got.recipients == [PAT] and b"lee" not in got.data.lower()
    assert got.data.endswith(SIGNED.removeprefix(HEAD))


async def test_vendors_that_take_mime_get_it_unchanged(start_vendor, harness, submit):
    ses, mailgun, gmail = [await start_vendor(one) for one in (Ses, Mailgun, Gmail)]
    for vendor in (ses, mailgun, gmail):
        await harness.configure(providers=[vendor.provider(track_clicks=True)])
        assert "QUEUED" in await submit(SIGNED, PAT, SAM)
        await dispatch(harness.runtime)
        assert vendor.delivered[0].envelope == [PAT, SAM]
    assert b64decode(ses.requests[0].json["Content"]["Raw"]["Data"]).endswith(SIGNED)
    assert SIGNED in mailgun.requests[0].body and mailgun.delivered[0].tracking == (False, False)
    assert urlsafe_b64decode(gmail.requests[0].json["raw"]).endswith(SIGNED)

    # Gmail mails everyone whom the headers name.
    async with harness.runtime.database.transaction() as connection:
        await add_suppression(connection, PAT, source="test")
    await submit(b"Cc: pat@example.com, sam@example.com, shown@example.com\r\n" + SIGNED, PAT, SAM)
    await submit(b"Cc: pat@example.com\r\n" + SIGNED, PAT, SAM)
    await dispatch(harness.runtime)
    assert [one.envelope for one in gmail.delivered[1:]] == [[SAM], [SAM]]


async def test_ses_gets_seven_bits_and_its_tracking_opt_out(start_vendor, harness, submit):
    await harness.configure(providers=[(ses := await start_vendor(Ses)).provider()])
    data = HEAD + 'Content-Type: text/html; charset=utf-8\r\n\r\n<a href="https://x.test">Bestätigen</a>\r\n'.encode()
    for category in (b"TRANSACTIONAL", b"SECURITY"):
        await submit(b"X-Postroom-Category: %b\r\n" % category + data)
        await dispatch(harness.runtime)
    link = '<a{} href="https://x.test">Bestätigen</a>\n'
    assert [one.html for one in ses.delivered] == [link.format(""), link.format(" ses:no-track")]


async def test_a_vendor_that_takes_fields_gets_them_or_the_mail_is_refused(start_vendor, harness, submit):
    await harness.configure(providers=[(postmark := await start_vendor(Postmark)).provider()])
    for data in (*(in_base64(*one) for one in LABELLED), NEWSLETTER, with_file(LONG_TEXT)):
        assert "QUEUED" in await submit(data)
        await dispatch(harness.runtime)
    *labelled, newsletter, large = postmark.delivered
    assert [one.text for one in labelled] == [text for *_, text in LABELLED]
    own = re.findall(r"^((?:List|Auto|Sender)\S*): (.*)\r", NEWSLETTER.decode(), re.MULTILINE)
    assert len(own) == 5 and set(own) < newsletter.headers.items()
    assert (large.text.strip(), large.html, large.files) == (
        "Hi",
        "<p>Hi</p>",
        [("a.csv", "text/csv", LONG_TEXT, None)],
    )
    assert await submit(SIGNED) == (
        "554 5.6.1 body: is signed or encrypted, and would not survive provider postmark, which rebuilds every mail"
        " (cannot_reassemble)"
    )
    assert "multipart/report" in await submit(REPORT)
    assert await harness.count("command_refusal") == 2


async def test_a_fallback_gets_only_the_mail_that_it_can_carry(start_vendor, harness, sink, submit):
    postmark = await start_vendor(Postmark)
    spare = postmark.provider(default=False, max_file_mib=0.1)
    await harness.configure(providers=[sink.provider(fallback="postmark"), spare])
    barred = {
        "mail that must stay as it was submitted": SIGNED,
        "mail of this size": with_file(2 * LONG_TEXT),
        "mail from this sender": NEWSLETTER.replace(b"desk@example.com", b"desk@example.org"),
    }
    for data in barred.values():
        assert "QUEUED" in await submit(data)
    await harness.submit(mail(attachments=[{"filename": "a", "content": b64encode(LONG_TEXT).decode()}]))
    await submit(NEWSLETTER)
    await sink.stop()
    for _ in range(2):
        await dispatch(harness.runtime)
    assert [one.text for one in postmark.delivered] == ["News\n"]
    for id, what in enumerate([*barred, "mail of this size"], 1):
        history = await messages.get_history(harness.runtime, local_caller(), id)
        assert history.circumstances.hold.advice.endswith(f"Its fallback, postmark, may not carry {what}.")


async def test_a_providers_limit_refuses_mail_from_any_source(harness, sink, submit):
    def attached(size):
        return mail(attachments=[{"filename": "a.bin", "content": b64encode(bytes(size)).decode()}])

    await harness.configure(providers=[sink.provider(max_file_mib=0.5)])
    assert (await harness.submit(attached(512 * 1024))).status == "QUEUED"
    (reason,) = (await harness.submit(attached(640 * 1024))).reasons
    assert (reason.code, reason.field) == ("too_large", "attachments")
    assert (await submit(with_file(4 * LONG_TEXT))).startswith(
        "552 5.3.4 provider relay takes at most 0.5 MiB of files"
    )


async def test_another_packages_transport_gets_whichever_form_it_reads(harness, submit, monkeypatch):
    """The kind `log` stands in for it, as one that has not said what it takes."""
    monkeypatch.delitem(provider_module._TAKES_MIME, "log")
    entry, sent = {"name": "other", "kind": "log", "default": True, "from_address": "hello@example.com"}, []
    latin = HEAD + b"Content-Type: text/plain; charset=latin1\r\n\r\nGr\xfc\xdfe\r\n"

    async def send_all(read, *mails):
        async def send(_, mail):
            sent.append(read(mail))
            return Outcome(Verdict.ACCEPTED)

        monkeypatch.setattr(LogTransport, "send", send)
        sent.clear()
        for data in mails:
            assert "QUEUED" in await submit(data)
            await dispatch(harness.runtime)
        return sent

    def mime_without_list_id(mail):
        return build_mime(replace(mail, headers=tuple(one for one in mail.headers if one[0] != "List-Id"))).decode()

    await harness.configure(providers=[entry])
    signed, encoded, news = await send_all(mime_without_list_id, SIGNED, latin, NEWSLETTER)
    assert signed.endswith(SIGNED.decode()) and encoded.endswith("Gr=FC=DFe\r\n")
    assert news.endswith(NEWSLETTER.decode().replace("List-Id: <news.example.com>\r\n", ""))
    fields = await send_all(
        lambda mail: (mail.text, [one.content for one in mail.files]), latin, with_file(b"1"), SIGNED
    )
    assert fields == [("Grüße\n", []), ("Hi", [b"1"])]
    assert await harness.sql("SELECT code FROM delivery_attempt WHERE outcome = 'permanent'") == [
        ("cannot_reassemble",)
    ]

    await harness.configure(providers=[entry | {"takes_mime": False}])
    assert "(cannot_reassemble)" in await submit(SIGNED)


async def test_the_console_shows_it_decoded(submit, admin, harness):
    await harness.configure(producers=[{"name": "*", "default_category": "NOTIFICATION"}])
    await submit(b"X-Tag: <b>\r\n" + in_base64(*LABELLED[0]), sender="bounces@example.com")
    await admin.open("/messages/1")
    page = await admin.press("Read the body")
    assert all(words in page for words in ("“€5” – ok", "Envelope sender: bounces@example.com", "X-Tag: <b>"))
    assert "Its mail is NOTIFICATION by default" in await admin.open("/producers")


async def test_html_in_one_long_line_of_base64_arrives(relay):
    html = "<p>Hello</p>" * 100
    got = await relay(in_base64("utf-8", "utf-8", html).replace(b"text/plain", b"text/html"))
    assert got.html == html


async def test_a_bcc_is_never_shown_as_text(relay, submit):
    got = await relay(b"\xef\xbb\xbf" + HEAD + b"Bcc: sam@example.com\r\n\r\nBcc: is a header\r\n")
    assert (got.message["Subject"], b"sam@" in got.data, got.text) == ("Test", False, "Bcc: is a header\n")
    assert "(invalid_header)" in await submit(HEAD + b"second line\r\nBcc: sam@example.com\r\n\r\nHello\r\n")


async def test_undeclared_text_that_needs_encoding_is_declared_too(relay):
    got = await relay("Subject: Cron\n\n10%\r20%\r Größe\n".encode())
    assert got.message.get_content() == "10%\r20%\r Größe\r\n"


async def test_a_redirected_mail_is_no_repeat_of_its_original(submit):
    for head in (b"", *(b"Resent-From: desk@example.com\r\nResent-Message-ID: <%d@x>\r\n" % n for n in (1, 2))):
        assert "QUEUED" in await submit(head + IDENTITY + NEWSLETTER)


async def test_no_header_names_a_sender_that_the_rules_have_not_seen(harness, sink, relay, submit):
    await harness.configure(providers=[sink.provider(sending_domain="example.com")])
    for name in (b"Resent-From", b"Resent-Sender"):
        assert "(sender_not_allowed)" in await submit(name + b": ceo@bank.test\r\n" + NEWSLETTER)
    unseen = b'From: "ceo@bank.test":;\r\nSender: "ceo@bank.test":;\r\nErrors-To: ceo@bank.test\r\n'
    assert b"bank.test" not in (await relay(unseen + NEWSLETTER)).data


async def test_an_application_keeps_its_own_bounces_and_can_ask_for_replies(submit, relay, harness, sink):
    await harness.configure(providers=[sink.provider(bounce_domain="in.example.com", reply_domain="in.example.com")])
    forged = HEAD + b"X-Postroom-Bounce: forged\r\n\r\nHi\r\n"
    usual = await relay(forged)
    (token,) = usual.message.get_all("X-Postroom-Bounce")
    assert (len(token), usual.sender, usual.message["Reply-To"]) == (32, f"bounce+{token}@in.example.com", None)
    for sender in ("returns@example.com", ""):
        own = await relay(forged, sender=sender)
        assert (own.sender, len(own.message["X-Postroom-Bounce"])) == (sender, 32)

    tracked = await relay(HEAD + b"Reply-To: desk@example.com\r\nX-Postroom-Track-Replies: True\r\n\r\nHi\r\n")
    (reply_to,) = tracked.message.get_all("Reply-To")
    assert re.fullmatch(r"App <reply\+\w{32}@in.example.com>, desk@example.com", reply_to)
    assert (await submit(HEAD + b"X-Postroom-Track-Replies: perhaps\r\n\r\nHi\r\n")).startswith("5")
