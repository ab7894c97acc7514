"""A Mailgun route posts a form. Its signature covers a timestamp and a token, so a token is good for only one mail."""

import asyncio
import hashlib
from collections.abc import Mapping, Sequence

from postroom_core.inbound.arrivals import Checks
from postroom_core.inbound.json_fields import JsonFields
from postroom_core.inbound.sources.vendors import MailgunSource
from postroom_core.inbound.verifier import VerificationError, read_secrets
from postroom_webhooks.inbound.forms import Form
from postroom_webhooks.inbound.rebuild import HeaderField, header_fields, rebuild, says_yes
from postroom_webhooks.inbound.vendor import InboundPost, InboundVendor, NoMailError, PostedMail, parse, result_of
from postroom_webhooks.verifiers.mailgun import check_mailgun_signature

MAX_RECIPIENTS_BYTES = 256 * 1024

_VERDICT_FIELDS = "X-Mailgun-(Sflag|Spf|Dkim-Check-Result)"
_ADVICE = "add /mime to the end of the URL in the Mailgun route's forward()"


class Mailgun(InboundVendor[MailgunSource]):
    def check_headers(self, source: MailgunSource, headers: Mapping[str, str]) -> bool:
        return self.check_password(source.basic_auth_env, headers)

    async def receive(self, post: InboundPost[MailgunSource]) -> PostedMail:
        secrets = read_secrets(self.runtime.credentials, post.source.webhook_secret_env)
        content_type = post.headers.get("content-type", "")
        await asyncio.to_thread(_verify, content_type, post.body, secrets)
        return await parse(len(post.body), read_post, content_type, post.body)


def _verify(content_type: str, body: bytes, secrets: Sequence[str]) -> None:
    """Finds where the fields lie, and decodes only the signature's."""
    try:
        form = Form(content_type, body)
    except NoMailError as error:
        raise VerificationError(str(error)) from None
    signatures = [form.word("signature"), form.word("parent-signature")]
    check_mailgun_signature(form.word("timestamp"), form.word("token"), signatures, secrets)


def read_post(content_type: str, body: bytes) -> PostedMail:
    form = Form(content_type, body)
    pairs = (one.items for one in form.json("message-headers").items)
    headers = header_fields((pair[0], pair[1]) for pair in pairs if len(pair) == 2)
    raw = form.value("body-mime") if "body-mime" in form else _rebuild(form, headers)
    recipients, sender = form.value("recipient", MAX_RECIPIENTS_BYTES), form.word("sender")
    content = b"".join(hashlib.sha256(one).digest() for one in (raw, recipients, sender.encode()))
    return PostedMail(
        id=form.word("token").encode(),
        raw=raw,
        recipients=recipients.decode(errors="replace").split(","),
        sender=sender if "sender" in form else None,
        checks=_checks(form, headers),
        content_hash=hashlib.sha256(content).digest(),
        advice=None if "body-mime" in form else _ADVICE,
    ).within_limit()


def _checks(form: Form, listed: list[HeaderField]) -> Checks:
    """Mailgun's spam filter adds these headers to the mail, and the form repeats them as fields."""
    headers = [(name.encode(), form.value(name, 100)) for name in form.names(_VERDICT_FIELDS)] + listed
    topmost = {name.lower(): value.decode("latin-1") for name, value in reversed(headers)}
    spf, dkim = (result_of(topmost.get(name, "")) for name in (b"x-mailgun-spf", b"x-mailgun-dkim-check-result"))
    return Checks(spf=spf, dkim=dkim, spam=says_yes(headers, b"x-mailgun-sflag"))


def _rebuild(form: Form, headers: list[HeaderField]) -> bytes:
    # With store(), this field lists the files, which stay at Mailgun.
    if not headers or form.value("attachments", 10) not in (b"", b"[]"):
        raise NoMailError('the post does not hold the whole mail; the route\'s action must be forward("URL/mime")')
    # Mailgun has converted the text to UTF-8.
    text, html = (form.value(name).decode(errors="replace") for name in ("body-plain", "body-html"))
    ids = {name.text: JsonFields(id).text for id, name in form.json("content-id-map").fields.items()}
    return rebuild(
        headers, text, html, [form.file(name, ids.get(name, "")) for name in form.names("attachment-[0-9]+")]
    )
