"""Sends through Postmark's API."""

from dataclasses import replace

from postroom_core.config.sections import Slug
from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.email.transport import METADATA_KEY
from postroom_core.mime.mail import Mail
from postroom_core.outbound.client import Reply
from postroom_dispatcher.transports.http_api import ApiKeySettings, blame_addresses
from postroom_dispatcher.transports.json_api import (
    EMPTY_PLACEHOLDER,
    JsonApiTransport,
    attachments_of,
    base64_content,
    header_fields,
    mailbox_text,
    without_empty,
)
from postroom_dispatcher.transports.recipients import addresses_named_in

# These are Postmark's own error codes, although some look like HTTP statuses.
_ACCOUNT_CODES = (10, 400, 401, 405, 412, 413, 422, 1235, 1236, 1480)
_WRONG_TOKEN = 10
_INVALID_REQUEST = 300
_ALL_INACTIVE = 406
# Postmark's message lists every possible reason for an inactive address, so this one is stored instead.
_INACTIVE = "Postmark lists this address as inactive"
_BAD_ADDRESS = tuple(f"{start} '{field}'" for start in ("Invalid", "Error parsing") for field in ("To", "Cc", "Bcc"))


class PostmarkSettings(ApiKeySettings):
    message_stream: Slug | None = None


class PostmarkTransport(JsonApiTransport):
    settings_model = PostmarkSettings
    settings: PostmarkSettings
    default_url = "https://api.postmarkapp.com"

    async def submit(self, mail: Mail) -> Outcome:
        headers = {"X-Postmark-Server-Token": self.api_key()}
        return _outcome(await self.http.post(f"{self.base_url}/email", headers=headers, json=self._body(mail)), mail)

    def _body(self, mail: Mail) -> dict[str, object]:
        mailboxes = {"From": (mail.sender,), "To": mail.to, "Cc": mail.cc, "Bcc": mail.bcc, "ReplyTo": mail.reply_to}
        # Without X-PM-KeepID, Postmark replaces the Message-ID.
        headers = header_fields(mail) | {"X-PM-KeepID": "true"}
        attachments = [
            {"Name": file.filename, "Content": base64_content(file), "ContentType": file.content_type}
            | ({"ContentID": f"cid:{file.content_id}"} if file.content_id else {})
            for file in attachments_of(mail)
        ]
        return without_empty(
            {
                **{field: ", ".join(map(mailbox_text, listed)) for field, listed in mailboxes.items()},
                "Subject": mail.subject,
                "TextBody": mail.text or EMPTY_PLACEHOLDER,
                "HtmlBody": mail.html,
                "Headers": [{"Name": name, "Value": value} for name, value in headers.items()],
                "Attachments": attachments,
                "Metadata": {METADATA_KEY: mail.id},
                "TrackOpens": mail.track_opens,
                "TrackLinks": "HtmlAndText" if mail.track_clicks else "None",
                "MessageStream": self.settings.message_stream or "outbound",
            }
        )


def _outcome(reply: Reply, mail: Mail) -> Outcome:
    code, message = reply.fields.get("ErrorCode"), reply.string("Message")
    # A success that warns of a delay has no ErrorCode.
    if reply.succeeded and not code and (reply.string("MessageID") or code == 0 or "may be delayed" in message):
        inactive = reply.outcome(Verdict.BAD_RECIPIENT, "inactive", _INACTIVE)
        skipped = addresses_named_in(message.partition("inactive addresses:")[2], mail.recipients)
        return replace(reply.accepted(reply.string("MessageID")), recipients=dict.fromkeys(skipped, inactive))
    refusal = reply.outcome(reply.usual_verdict, code or "", message)
    if code in _ACCOUNT_CODES:
        return replace(refusal, verdict=Verdict.ACCOUNT_FAULT, cause=Cause.LOGIN if code == _WRONG_TOKEN else None)
    if code == _ALL_INACTIVE:
        return blame_addresses(mail.recipients, mail, replace(refusal, detail=_INACTIVE))
    if code == _INVALID_REQUEST and message.startswith(_BAD_ADDRESS):
        return blame_addresses(addresses_named_in(message, mail.recipients), mail, refusal)
    return refusal
