"""Vendors that are set up to post a mail's fields, and not the mail."""

import json
from email import message_from_bytes, policy

from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from postroom_core.mime.mail import File
from postroom_webhooks.inbound.forms import Form
from postroom_webhooks.inbound.rebuild import rebuild
from tests.support.hooks import b64
from tests.support.mail_posts import multipart, url_encoded
from tests.support.received import process_inbox

HEADERS = {
    "From": "Jörg <pat@example.com>",
    "Subject": "Grüße",
    "In-Reply-To": "<first@example.com>",
    "Content-Type": 'multipart/mixed; boundary="gone"',
}
TEXT, HTML, BINARY = "Aus Köln", '<p>Aus Köln <img src="cid:logo"></p>', bytes(range(256))
FILES = [("Maß.bin", "application/octet-stream", BINARY), ("logo.png", "image/png", b"\x89PNG\r\n")]


def fields_by_kind(resend):
    ids = ["", "logo"]
    resend.pages["/emails/receiving/m1/attachments"] = {
        "data": [
            {"filename": name, "content_type": type, "content_id": id, "download_url": resend.link(content)}
            for (name, type, content), id in zip(FILES, ids, strict=True)
        ]
    }
    postmark = {
        "FromFull": {"Name": "Jörg", "Email": "pat@example.com"},
        "Subject": HEADERS["Subject"],
        "Headers": [{"Name": name, "Value": HEADERS[name]} for name in ("In-Reply-To", "Content-Type")],
        "TextBody": TEXT,
        "HtmlBody": HTML,
        "Attachments": [
            {"Name": name, "ContentType": type, "Content": b64(content), "ContentID": id}
            for (name, type, content), id in zip(FILES, ids, strict=True)
        ],
    }
    sendgrid = {
        "headers": "".join(f"{name}:\n {value}\n" for name, value in HEADERS.items()),
        "text": TEXT.encode("latin-1"),
        "html": HTML,
        "charsets": json.dumps({"text": "iso-8859-1", "html": "UTF-8"}),
        "attachment-info": json.dumps({"attachment2": {"content-id": "logo"}}),
        "attachment1": FILES[0],
        "attachment2": FILES[1],
    }
    mailgun = {
        "token": "m1",
        "message-headers": json.dumps(list(HEADERS.items())),
        "body-plain": TEXT,
        "body-html": HTML,
        "content-id-map": json.dumps({"<logo>": "attachment-2"}),
        "attachment-1": FILES[0],
        "attachment-2": FILES[1],
    }
    headers = {name.lower(): value for name, value in HEADERS.items()}
    described = {"id": "m1", "headers": headers, "text": TEXT, "html": HTML, "attachments": [{}, {}]}
    return {"postmark": postmark | {"MessageID": "m1"}, "sendgrid": sendgrid, "mailgun": mailgun, "resend": described}


async def test_a_mail_is_rebuilt_from_its_fields_and_the_log_names_the_setting(inbound_hooks):
    hooks = inbound_hooks
    settings = {"postmark": "RawEmailEnabled", "sendgrid": "send_raw", "mailgun": "/mime", "resend": "raw is null"}
    for kind, fields in fields_by_kind(hooks.posters["resend"]).items():
        with capture_logs() as logs:
            envelope, raw = await hooks.deliver(kind, None, **fields)
        assert settings[kind] in next(one["reason"] for one in logs if one["event"] == "inbound_mail_not_original")
        mail = message_from_bytes(raw, policy=policy.default)
        assert (envelope.problem, mail["Subject"], mail["In-Reply-To"]) == (None, "Grüße", "<first@example.com>"), kind
        assert [mail.get_body([type]).get_content() for type in ("plain", "html")] == [TEXT, HTML], kind
        files = {
            (part.get_filename(), part.get_content_type(), part.get_payload(decode=True)): part["Content-ID"]
            for part in mail.walk()
            if part.get_filename()
        }
        assert files == {FILES[0]: None, FILES[1]: "<logo>"}, kind
        assert await hooks.post(kind, hooks.posters[kind].mail(None, **fields)) == 200
        assert await hooks.stored() == []
    await process_inbox(hooks.harness)
    assert await hooks.harness.sql("SELECT status, sender FROM inbound_message") == [("ROUTED", "pat@example.com")] * 4


def test_a_field_cannot_add_a_header_or_a_part():
    headers = [(b"Subject", b"a\r\nX-Added: 1\r\n\r\n"), (b"X-Added: 1\r\nB", b"c"), (b"content-type", b"text/plain")]
    file = File("a\r\nX-Added: 1", "multipart/mixed; boundary=b\r\nX-Added: 1", b"--b", "a>\r\nX-Added: 1")
    mail = message_from_bytes(rebuild(headers, html="<p>Hi</p>", files=[file]), policy=policy.default)
    assert not any("X-Added" in part for part in mail.walk())
    types = [part.get_content_type() for part in mail.walk()]
    assert types == ["multipart/mixed", "multipart/alternative", "text/html", "application/octet-stream"]


PIECES = st.sampled_from([b"\r\n", b"\r\n--xYzZY-", b"--", b"=", b"%", b"+", b"&", b" ", b"\n"]) | st.binary(max_size=3)


@given(st.dictionaries(st.sampled_from(["email", "body-mime", "to"]), st.lists(PIECES).map(b"".join), max_size=4))
def test_a_forms_values_come_back_as_the_same_bytes(fields):
    fields = {name: value.replace(b"xYzZY--", b"") for name, value in fields.items()}
    for post in (multipart(fields), url_encoded(fields)):
        form = Form(post.headers["Content-Type"], post.body)
        assert {name: form.value(name) for name in form.names(".*")} == fields
