"""The target of `fuzz_mail` for vendors' posts of received mail. An input's first byte chooses the reader."""

import json
from contextlib import suppress
from functools import partial

from postroom.results import Refusal
from postroom_core.mime.raw import RawMime
from postroom_webhooks.inbound import mailgun, postmark, resend, sendgrid, ses
from postroom_webhooks.inbound.rebuild import rebuild
from postroom_webhooks.inbound.vendor import NoMailError, PostedMail, read_json
from tests.support.mail_posts import POSTERS, multipart, url_encoded

MULTIPART, URL_ENCODED = (encode({}).headers["Content-Type"] for encode in (multipart, url_encoded))


def _resend_answer(body):
    described = resend.read_description(body)
    return PostedMail(id=b"id", raw=rebuild(described.headers, described.text, described.html), advice="rebuilt")


READERS = [
    postmark.read_post,
    partial(sendgrid.read_post, MULTIPART),
    partial(mailgun.read_post, MULTIPART),
    partial(mailgun.read_post, URL_ENCODED),
    lambda body: ses.read_notice(read_json(body)),
    lambda body: resend.read_event(read_json(body)),
    _resend_answer,
]


def post(data):
    with suppress(NoMailError):
        if not data or not (mail := READERS[data[0] % len(READERS)](data[1:])):
            return
        # The envelope is stored as JSON, which cannot hold half of a surrogate pair.
        "".join([*mail.recipients, mail.sender or ""]).encode()
        if b"X-Postroom-Rebuilt" in mail.raw and b"X-Postroom" not in data and mail.advice and not mail.problem:
            with suppress(Refusal):
                # No field has ended the headers early, or brought a second type.
                assert len(RawMime.split(mail.raw).values("content-type")) == 1


def seeds():
    posters, raw = {kind: poster() for kind, poster in POSTERS.items()}, b"Subject: K\xf6ln\r\n\r\nHi\r\n"
    file, headers = ("a.eml", "message/rfc822", raw), [["From", "pat@example.com"], ["X-Mailgun-Sflag", "No"]]
    attachment = {"Name": "a.txt", "ContentType": "text/plain", "Content": "SGk=", "ContentID": "a"}
    from_postmark = {"FromFull": {"Name": "P\\ud83d", "Email": "p@example.com"}, "Attachments": [attachment]}
    from_sendgrid = {"headers": raw, "text": b"\xf6", "html": "<p>", "attachment1": file, "spam_score": "1.5"}
    from_sendgrid |= {"charsets": '{"text": "iso-8859-1"}', "attachment-info": '{"attachment1": {"content-id": "a"}}'}
    from_mailgun = {"message-headers": json.dumps(headers), "body-plain": "Hi", "body-html": "<p>"}
    from_mailgun |= {"content-id-map": '{"<a>": "attachment-1"}'}
    described = {"headers": dict(headers), "to": ["a@example.com"], "text": "Hi \ud83d", "html": "<p>", "raw": None}
    bodies = [
        [posters["postmark"].mail(one, **from_postmark).body for one in (raw, None)],
        [posters["sendgrid"].mail(one, **from_sendgrid).body for one in (raw, None)],
        [posters["mailgun"].mail(one, **from_mailgun, **{"attachment-1": file}).body for one in (raw, None)],
        [posters["mailgun"].mail(one, encode=url_encoded, **from_mailgun).body for one in (raw, None)],
        [json.dumps(posters["ses"].notice(one, spam="PASS")).encode() for one in (raw, None)],
        [posters["resend"].mail(raw).body],
        [json.dumps(described).encode()],
    ]
    return [bytes([reader]) + body for reader, listed in enumerate(bodies) for body in listed]
