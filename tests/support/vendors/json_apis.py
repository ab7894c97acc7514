"""Postmark, SendGrid and Resend, which assemble a mail from fields."""

import mimetypes
import re
from base64 import b64decode
from uuid import uuid4

from postroom.addresses import Mailbox
from tests.support.mails import Delivered, read_mailboxes
from tests.support.vendors.server import Answer, Vendor, require

MALFORMED = "malformed@"
"""An address that starts so is one that the vendor's own check refuses."""


class Postmark(Vendor):
    kind = "postmark"
    inactive = ()

    def handle(self, request):
        def rule(condition, code, message):
            require(condition, 422, {"ErrorCode": code, "Message": message})

        require(request.path == "/email", 404, "")
        require(request.headers.get("x-postmark-server-token") == self.key, 401, {"ErrorCode": 10, "Message": "Bad"})
        require(request.headers["accept"] == "application/json", 415, "")
        body = request.json
        listed = {name: read_mailboxes(body.get(name, "")) for name in ("From", "To", "Cc", "Bcc", "ReplyTo")}
        for name, mailboxes in listed.items():
            for address in (mailbox.address for mailbox in mailboxes):
                fine = address.isascii() and not address.startswith(MALFORMED)
                rule(fine, 300, f"Error parsing '{name}': Illegal email address '{address}'.")
        everyone = [mailbox.address for name in ("To", "Cc", "Bcc") for mailbox in listed[name]]
        rule(listed["To"] and len(everyone) <= 50, 300, "Zero or too many recipients specified")
        rule(body.get("TextBody") or body.get("HtmlBody"), 300, "Provide either email TextBody or HtmlBody or both.")
        rule(all(len(key) <= 20 and len(value) <= 80 for key, value in body["Metadata"].items()), 300, "Bad metadata")
        rule(body["TrackLinks"] in ("None", "HtmlAndText", "HtmlOnly", "TextOnly"), 403, "Invalid request field(s)")
        skipped = [address.lower() for address in everyone if address.lower() in self.inactive]
        warning = f"Found inactive addresses: {', '.join(skipped)}. Inactive recipients are ones that have bounced."
        rule(len(skipped) < len(everyone), 406, warning)
        headers = {header["Name"]: header["Value"] for header in body["Headers"]}
        if headers.pop("X-PM-KeepID", None) != "true":
            headers["Message-ID"] = "<replaced@example.net>"
        files = [
            (one["Name"], one["ContentType"], b64decode(one["Content"]), one.get("ContentID", "")[4:] or None)
            for one in body.get("Attachments", [])
        ]
        mail = Delivered(
            [address for address in everyone if address.lower() not in skipped],
            listed["From"][0],
            listed["To"],
            listed["Cc"],
            listed["ReplyTo"],
            body.get("Subject", ""),
            body["TextBody"],
            body.get("HtmlBody"),
            headers,
            files,
            body["Metadata"],
            (body["TrackOpens"], body["TrackLinks"] != "None"),
            str(uuid4()),
        )
        self.delivered.append(mail)
        return Answer(200, {"MessageID": mail.id_in_webhooks, "ErrorCode": 0, "Message": warning if skipped else "OK"})


class SendGrid(Vendor):
    kind = "sendgrid"
    _RESERVED = "x-sg-id x-sg-eid received dkim-signature content-type content-transfer-encoding"
    _RESERVED += " to from subject reply-to cc bcc"

    def handle(self, request):
        def rule(condition, field):
            require(condition, 400, {"errors": [{"message": "The value is not valid.", "field": field, "help": None}]})

        require(request.path == "/v3/mail/send", 404, "")
        require(request.headers["authorization"] == f"Bearer {self.key}", 401, {"errors": [{"message": "Bad grant"}]})
        body = request.json
        (lists,) = body["personalizations"]
        rule("to" in lists and all(lists.values()), "personalizations.0.to")
        for name, listed in lists.items():
            for at, address in enumerate(one["email"] for one in listed):
                rule(address.isascii() and not address.startswith(MALFORMED), f"personalizations.0.{name}.{at}.email")
        everyone = [one["email"] for listed in lists.values() for one in listed]
        rule(len({address.lower() for address in everyone}) == len(everyone), "personalizations.0")
        rule(not ("reply_to" in body and "reply_to_list" in body), "reply_to")
        rule(body.get("subject"), "subject")
        content = {one["type"]: one["value"] for one in body["content"]}
        rule(next(iter(content)) == "text/plain" and all(content.values()), "content")
        rule(not {name.lower() for name in body["headers"]} & set(self._RESERVED.split()), "headers")
        rule(all(isinstance(value, str) for value in (body["headers"] | body["custom_args"]).values()), "custom_args")
        attachments = body.get("attachments", [])
        rule(all(("content_id" in one) == (one["disposition"] == "inline") for one in attachments), "attachments")
        tracking = body["tracking_settings"]
        assert tracking["subscription_tracking"] == {"enable": False}
        assert tracking["click_tracking"]["enable_text"] == tracking["click_tracking"]["enable"]
        replies = [body["reply_to"]] if "reply_to" in body else body.get("reply_to_list", [])
        (sender,), to, cc, reply_to = (
            [Mailbox(one["email"], one.get("name", "")) for one in listed]
            for listed in ([body["from"]], lists["to"], lists.get("cc", []), replies)
        )
        mail = Delivered(
            everyone,
            sender,
            to,
            cc,
            reply_to,
            body["subject"],
            content["text/plain"],
            content.get("text/html"),
            body["headers"],
            [(one["filename"], one["type"], b64decode(one["content"]), one.get("content_id")) for one in attachments],
            body["custom_args"],
            (tracking["open_tracking"]["enable"], tracking["click_tracking"]["enable"]),
            uuid4().hex[:22],
        )
        self.delivered.append(mail)
        return Answer(202, "", {"X-Message-Id": mail.id_in_webhooks})


def _fits_its_extension(name, media_type):
    implied, compression = mimetypes.guess_type(name)
    return media_type == f"application/{compression}" if compression else implied in (None, media_type.split(";")[0])


class Resend(Vendor):
    kind = "resend"

    def __init__(self):
        super().__init__()
        self._answered = {}

    def handle(self, request):
        def rule(condition, status, name, message="Not valid"):
            require(condition, status, {"statusCode": status, "name": name, "message": message})

        require(request.path == "/emails", 404, "")
        require(request.headers.get("user-agent"), 403, "")
        rule(request.headers["authorization"] == f"Bearer {self.key}", 400, "validation_error", "API key is invalid")
        key = request.headers["idempotency-key"]
        rule(1 <= len(key) <= 256, 400, "invalid_idempotency_key")
        if key in self._answered:
            rule(self._answered[key][0] == request.body, 409, "invalid_idempotent_request")
            return self._answered[key][1]
        body = request.json
        rule(all(body.get(name) for name in ("from", "to", "subject", "text")), 422, "missing_required_field")
        listed = {name: [read_mailboxes(one)[0] for one in body.get(name, [])] for name in ("to", "cc", "bcc")}
        everyone = [mailbox.address for mailboxes in listed.values() for mailbox in mailboxes]
        rule(all(map(str.isascii, everyone)) and len(body["to"]) <= 50, 422, "validation_error")
        tags = {tag["name"]: tag["value"] for tag in body["tags"]}
        rule(all(re.fullmatch(r"[\w-]{1,256}", text) for text in (*tags, *tags.values())), 422, "validation_error")
        mail = Delivered(
            everyone,
            read_mailboxes(body["from"])[0],
            listed["to"],
            listed["cc"],
            [read_mailboxes(one)[0] for one in body.get("reply_to", [])],
            body["subject"],
            body["text"],
            body.get("html"),
            body["headers"],
            [
                (one["filename"], one["content_type"], b64decode(one["content"]), one.get("content_id"))
                for one in body.get("attachments", [])
            ],
            tags,
            id_in_webhooks=str(uuid4()),
        )
        if all(_fits_its_extension(name, given) for name, given, *_ in mail.files):
            self.delivered.append(mail)
        self._answered[key] = request.body, Answer(200, {"id": mail.id_in_webhooks})
        return self._answered[key][1]
