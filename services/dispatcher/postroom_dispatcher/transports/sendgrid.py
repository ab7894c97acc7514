"""Sends through Twilio SendGrid's API."""

import re
from dataclasses import replace
from time import time
from typing import Any

from postroom.addresses import Mailbox
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.email.transport import METADATA_KEY
from postroom_core.mime.mail import File, Mail
from postroom_core.outbound.client import Reply
from postroom_dispatcher.transports.http_api import UsOrEuSettings, blame_addresses
from postroom_dispatcher.transports.json_api import (
    EMPTY_PLACEHOLDER,
    JsonApiTransport,
    attachments_of,
    base64_content,
    header_fields,
    without_empty,
)

_RECIPIENT_FIELD = re.compile(r"personalizations\W+0\W+(to|cc|bcc)\W+(\d{1,4})\W+email")


class SendGridTransport(JsonApiTransport):
    settings_model = UsOrEuSettings
    default_url = "https://api.sendgrid.com"
    eu_url = "https://api.eu.sendgrid.com"

    async def submit(self, mail: Mail) -> Outcome:
        headers = {"Authorization": f"Bearer {self.api_key()}"}
        reply = await self.http.post(f"{self.base_url}/v3/mail/send", headers=headers, json=_body(mail))
        if reply.status == 202:
            return reply.accepted(reply.headers.get("x-message-id", ""))
        return _refusal(reply, mail)


def _body(mail: Mail) -> dict[str, object]:
    bodies = {"text/plain": mail.text or EMPTY_PLACEHOLDER, "text/html": mail.html}
    recipients = {field: [_address(mailbox) for mailbox in getattr(mail, field)] for field in ("to", "cc", "bcc")}
    reply_to = [_address(mailbox) for mailbox in mail.reply_to]
    return without_empty(
        {
            "personalizations": [without_empty({**recipients})],
            "from": _address(mail.sender),
            **({"reply_to": reply_to[0]} if len(reply_to) == 1 else {"reply_to_list": reply_to}),
            "subject": mail.subject or EMPTY_PLACEHOLDER,
            "content": [{"type": media_type, "value": value} for media_type, value in bodies.items() if value],
            "attachments": [_attachment(file) for file in attachments_of(mail)],
            "headers": header_fields(mail),
            "custom_args": {METADATA_KEY: mail.id},
            "tracking_settings": {
                "open_tracking": {"enable": mail.track_opens},
                "click_tracking": {"enable": mail.track_clicks, "enable_text": mail.track_clicks},
                "subscription_tracking": {"enable": False},
            },
        }
    )


def _address(mailbox: Mailbox) -> dict[str, object]:
    return without_empty({"email": mailbox.address, "name": mailbox.name})


def _attachment(file: File) -> dict[str, object]:
    return without_empty(
        {
            "content": base64_content(file),
            "filename": file.filename,
            # SendGrid refuses a type with parameters.
            "type": file.content_type.partition(";")[0],
            "disposition": "inline" if file.content_id else "attachment",
            "content_id": file.content_id,
        }
    )


def _refusal(reply: Reply, mail: Mail) -> Outcome:
    listed: Any = reply.fields.get("errors")
    errors = [error for error in listed if isinstance(error, dict)] if isinstance(listed, list) else []
    refusal = reply.outcome(reply.usual_verdict, detail="; ".join(str(error.get("message")) for error in errors))
    if refusal.verdict is Verdict.THROTTLED and (reset := reply.headers.get("x-ratelimit-reset", "")).isdecimal():
        return replace(refusal, retry_after=refusal.retry_after or max(0, float(reset) - time()))
    if reply.status == 400:
        places = filter(None, (_RECIPIENT_FIELD.fullmatch(str(error.get("field"))) for error in errors))
        bad = [one.address for place in places for one in getattr(mail, place[1])[int(place[2]) :][:1]]
        if bad:
            return blame_addresses(bad, mail, refusal)
    return refusal
