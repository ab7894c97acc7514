"""Sends through Resend's API."""

from dataclasses import replace
from hashlib import sha256

from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.email.transport import METADATA_KEY
from postroom_core.mime.mail import KNOWN_TYPES, File, Mail
from postroom_core.outbound.client import Reply, seconds_to_wait
from postroom_dispatcher.transports.http_api import ApiKeySettings
from postroom_dispatcher.transports.json_api import (
    EMPTY_PLACEHOLDER,
    JsonApiTransport,
    attachments_of,
    base64_content,
    header_fields,
    mailbox_text,
    without_empty,
)

_VERDICTS = {
    "daily_quota_exceeded": Verdict.ACCOUNT_FAULT,
    "monthly_quota_exceeded": Verdict.ACCOUNT_FAULT,
    # An earlier attempt with other content may have been sent, and a new key would send it again.
    "invalid_idempotent_request": Verdict.PERMANENT,
}


class ResendTransport(JsonApiTransport):
    settings_model = ApiKeySettings
    default_url = "https://api.resend.com"

    async def submit(self, mail: Mail) -> Outcome:
        headers = {"Authorization": f"Bearer {self.api_key()}", "Idempotency-Key": _idempotency_key(mail)}
        reply = await self.http.post(f"{self.base_url}/emails", headers=headers, json=_body(mail))
        return reply.accepted(reply.string("id")) if reply.succeeded and reply.string("id") else _refusal(reply)


def _idempotency_key(mail: Mail) -> str:
    """Two installations share ids but not Message-IDs. Each blind copy has its own request, and so its own key."""
    return f"postroom-{mail.id}-{sha256(' '.join([mail.rfc_message_id, *mail.recipients]).encode()).hexdigest()}"


def _body(mail: Mail) -> dict[str, object]:
    mailboxes = {"to": mail.to, "cc": mail.cc, "bcc": mail.bcc, "reply_to": mail.reply_to}
    return without_empty(
        {
            "from": mailbox_text(mail.sender),
            **{field: list(map(mailbox_text, listed)) for field, listed in mailboxes.items()},
            "subject": mail.subject or EMPTY_PLACEHOLDER,
            "text": mail.text or EMPTY_PLACEHOLDER,
            "html": mail.html,
            "attachments": [_attachment(file) for file in attachments_of(mail)],
            "headers": header_fields(mail),
            "tags": [{"name": METADATA_KEY, "value": mail.id}],
        }
    )


def _attachment(file: File) -> dict[str, object]:
    implied, compression = KNOWN_TYPES.guess_type(f"./{file.filename}")
    # Resend accepts a mail whose file has a type that contradicts its extension, and then silently drops it.
    agrees = compression or implied in (None, file.content_type.partition(";")[0].lower())
    return without_empty(
        {
            "filename": file.filename,
            "content": base64_content(file),
            "content_type": file.content_type if agrees else implied,
            "content_id": file.content_id,
        }
    )


def _refusal(reply: Reply) -> Outcome:
    name, message = reply.string("name"), reply.string("message")
    if "API key is invalid" in message:
        return replace(reply.outcome(Verdict.ACCOUNT_FAULT, name, message), cause=Cause.LOGIN)
    verdict = _VERDICTS.get(name, reply.usual_verdict)
    refusal = reply.outcome(verdict, name, message)
    if verdict is Verdict.THROTTLED and refusal.retry_after is None:
        return replace(refusal, retry_after=seconds_to_wait(reply.headers.get("ratelimit-reset", "")))
    return refusal
