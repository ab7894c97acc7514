"""Prepares a mail that was submitted over SMTP, for a transport that takes either MIME or fields."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from postroom.results import Refusal
from postroom_core.email.content import EmailContent
from postroom_core.email.provider import Provider
from postroom_core.email.routing import RoutingFacts
from postroom_core.mime.bodies import SubmittedFiles
from postroom_core.mime.builder import encoded_headers
from postroom_core.mime.mail import Mail, Submitted
from postroom_core.mime.plain_text import plain_text
from postroom_core.mime.raw import RawMime
from postroom_core.mime.recoding import fit_for_smtp
from postroom_core.runtime.worker import WORKERS, TimeLimitError, WorkerError
from postroom_core.templates.language.syntax import without_placeholders
from postroom_core.templates.render_worker import INLINE_MICROSECONDS, RENDER_SECONDS, html_microseconds


def as_relayed(
    mail: Mail, content: EmailContent, attachments: Sequence[bytes], provider: Provider, facts: RoutingFacts
) -> Mail:
    """`mail` must still have the addresses and headers that were stored."""
    mime, submission = content.mime, content.submission
    assert mime and submission
    if submission.body_in_attachments:
        if not attachments:
            raise LookupError("the mail's body is missing from the attachment store")
        mime = replace(mime, body=b"".join(attachments))
    sender = submission.envelope_sender
    if sender and not _may_use(provider, sender, is_own=provider.name == facts.own):
        sender = None
    return replace(
        mail,
        submitted=Submitted(mime, encoded_headers(mail), submission.smtputf8),
        files=SubmittedFiles(mime, len(content.files), needs_mime=facts.needs_mime),
        envelope_sender=None if sender == mail.sender.address else sender,
    )


def _may_use(provider: Provider, sender: str, *, is_own: bool) -> bool:
    return provider.may_send_as(sender) and (is_own or provider.owns_domain(sender.rpartition("@")[2]))


async def for_transport(mail: Mail, provider: Provider) -> Mail:
    """Makes a submitted mail like any other in the two ways that a transport may rely on, unless it relays MIME."""
    if not (submitted := mail.submitted) or provider.relays_mime:
        return mail
    if provider.relays_mime is None:
        mail = replace(mail, submitted=replace(submitted, mime=_as_utf8(submitted.mime)))
    if mail.html and not mail.text:
        # The mail can go without a text part, so a failure to make one does not stop it.
        with suppress(TimeLimitError, WorkerError):
            mail = replace(mail, text=await _text_from(without_placeholders(mail.html), provider))
    return mail


def _as_utf8(mime: RawMime) -> RawMime:
    """A transport that has not said what it takes may decode the result of `build_mime`, to put it into JSON."""
    with suppress(UnicodeError):
        mime.head.decode()
        str(mime.body, "utf-8")
        return mime
    with suppress(Refusal):
        return fit_for_smtp(mime, seven_bit=True)
    return mime


async def _text_from(html: str, provider: Provider) -> str:
    if html_microseconds(html) <= INLINE_MICROSECONDS:
        return plain_text(html)
    async with WORKERS.lease(provider.name) as worker:
        return await worker.run(RENDER_SECONDS, plain_text, html)
