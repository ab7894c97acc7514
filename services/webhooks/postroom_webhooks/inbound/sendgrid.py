"""SendGrid's Inbound Parse posts a form, with a password in the URL, a signature as on its events, or both."""

import asyncio
import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace

from postroom.results import Refusal
from postroom_core.inbound.arrivals import Checks
from postroom_core.inbound.sources.vendors import SendGridSource
from postroom_core.inbound.statuses import InboundReason
from postroom_core.mime.decoding import Decoder
from postroom_core.mime.raw import RawMime
from postroom_webhooks.inbound.forms import Form
from postroom_webhooks.inbound.rebuild import rebuild
from postroom_webhooks.inbound.vendor import InboundPost, InboundVendor, NoMailError, PostedMail, parse, result_of
from postroom_webhooks.verifiers.sendgrid import check_sendgrid_signature, read_public_keys, recent_sendgrid_timestamp

# SendGrid gives SpamAssassin's score and no verdict. This is SpamAssassin's own threshold.
SPAM_SCORE = 5.0

_ADVICE = 'turn on "POST the raw, full MIME message" (send_raw) in SendGrid\'s Inbound Parse settings'


class SendGrid(InboundVendor[SendGridSource]):
    def check_headers(self, source: SendGridSource, headers: Mapping[str, str]) -> bool:
        proved = self.check_password(source.basic_auth_env, headers)
        if source.webhook_secret_env:
            recent_sendgrid_timestamp(headers)
        return proved

    async def receive(self, post: InboundPost[SendGridSource]) -> PostedMail:
        if variable := post.source.webhook_secret_env:
            keys = read_public_keys(self.runtime.credentials, variable)
            await asyncio.to_thread(check_sendgrid_signature, post.headers, post.body, keys)
        return await parse(len(post.body), read_post, post.headers.get("content-type", ""), post.body)


def read_post(content_type: str, body: bytes) -> PostedMail:
    form = Form(content_type, body)
    if "email" not in form and "headers" not in form:
        raise NoMailError("the post is not a received mail; SendGrid's events belong at /hooks/email")
    envelope = form.json("envelope")
    mail = PostedMail(
        id=b"",
        raw=form.value("email"),
        recipients=envelope["to"].texts,
        sender=envelope["from"].text if "envelope" in form else None,
        checks=_checks(form),
    )
    if "email" not in form:
        try:
            mail = replace(mail, raw=_rebuild(form), advice=_ADVICE)
        except Refusal:
            mail = replace(mail, raw=form.value("headers"), problem=InboundReason.TOO_LARGE, advice=_ADVICE)
    # SendGrid gives no id, and a retry may have another boundary, so the mail itself is the id.
    return replace(mail, id=hashlib.sha256(mail.raw).digest()).within_limit()


def _checks(form: Form) -> Checks:
    # The field lists each signature, as in `{@example.com : pass, @example.org : fail}`.
    signatures = re.findall(r": (pass|fail)\b", form.word("dkim"))
    dkim = "pass" if "pass" in signatures else next(iter(signatures), None)
    return Checks(spf=result_of(form.word("SPF")), dkim=dkim, spam=_is_spam(form.word("spam_score")))


def _is_spam(score: str) -> bool:
    try:
        return float(score) >= SPAM_SCORE
    except ValueError:
        return False


def _rebuild(form: Form) -> bytes:
    headers = [(one.name.encode(), one.value) for one in RawMime.split(form.value("headers")).headers]
    charsets, labels = form.json("charsets"), form.json("attachment-info")
    text, html = (Decoder().text(form.value(name), charsets[name].text, name) for name in ("text", "html"))
    files = []
    for name in form.names("attachment[0-9]+"):
        file, label = form.file(name, labels[name]["content-id"].text), labels[name]
        files.append(replace(file, filename=label["filename"].text or file.filename))
    return rebuild(headers, text, html, files)
