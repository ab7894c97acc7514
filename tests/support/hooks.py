"""Webhook posts as each provider words and signs them. Nothing here uses Postroom's own signing code."""

import base64
import hashlib
import hmac
import json
import secrets
import time
import uuid
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from standardwebhooks import Webhook

TOPIC = "arn:aws:sns:eu-west-1:123456789012:mail-events"
SNS = "https://sns.eu-west-1.amazonaws.com"
CERTIFICATE_URL = f"{SNS}/SimpleNotificationService-0a1b2c.pem"
HAPPENED = datetime(2025, 3, 4, 5, 6, 7, tzinfo=UTC)
BASIC_EVENTS = frozenset({"delivered", "hard", "soft", "complained"})
ALL_EVENTS = BASIC_EVENTS | {"accepted", "deferred", "rejected", "opened", "clicked", "unsubscribed"}


@dataclass(frozen=True)
class Post:
    body: bytes
    headers: dict = field(default_factory=dict)

    def replacing(self, old, new):
        assert old in self.body
        return replace(self, body=self.body.replace(old, new))


@dataclass(frozen=True)
class About:
    """The mail and the recipient of an event. Either id may be None."""

    our_id: str | None = "42"
    provider_id: str | None = "their-id"
    address: str = "pat@example.com"
    words: str = "550 5.1.1 no such user"
    link: str = "https://shop.example.com/orders/17?token=abc"
    subject: str = "Hello"
    at: datetime = HAPPENED

    @property
    def metadata(self):
        return {"postroom_id": self.our_id} if self.our_id else {}


def iso(moment):
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def b64(data):
    return base64.b64encode(data).decode()


class Vendor:
    """A subclass writes `event(name, about)`, which returns a sample, and `sign(event, age=0)`, which returns a `Post`
    that was signed `age` seconds ago. An instance has a secret of its own.
    """

    kind: str
    secret: str
    events = ALL_EVENTS
    """The names that `event` knows. They must include `BASIC_EVENTS`."""
    max_age_seconds = 72 * 3600
    """The age of the oldest post that the verifier accepts. It is None if posts are not signed."""

    @property
    def variable(self):
        return f"EMAIL_{self.kind.upper()}_HOOK"

    def provider(self, **settings):
        entry = {"name": self.kind, "kind": self.kind, "from_address": "hello@example.com"}
        # Never called: these tests record their sends themselves.
        entry |= {"base_url": "http://127.0.0.1:1", "secret_env": "EMAIL_KEY", "webhook_secret_env": self.variable}
        return entry | settings

    def post(self, name, about=About(), **signing):
        return self.sign(self.event(name, about), **signing)


class Mailgun(Vendor):
    kind = "mailgun"

    def __init__(self):
        self.secret = secrets.token_hex(16)

    def sign(self, event, age=0, token=None):
        timestamp, token = str(int(time.time() - age)), token or secrets.token_hex(25)
        signature = hmac.new(self.secret.encode(), (timestamp + token).encode(), hashlib.sha256).hexdigest()
        claim = {"timestamp": timestamp, "token": token, "signature": signature}
        return Post(json.dumps({"signature": claim, "event-data": event}).encode())

    def event(self, name, about):
        def failed(severity, reason, code):
            status = {"code": 550, "enhanced-code": code, "message": about.words, "description": ""}
            return {"event": "failed", "severity": severity, "reason": reason, "delivery-status": status}

        own = {
            "deferred": failed("temporary", "generic", "4.4.1"),
            "hard": failed("permanent", "bounce", "5.1.1"),
            "soft": failed("permanent", "bounce", "5.2.2"),
            "rejected": failed("permanent", "suppress-bounce", ""),
            "clicked": {"event": "clicked", "url": about.link},
        }.get(name, {"event": name, "delivery-status": None})
        message = {"headers": {"message-id": about.provider_id, "subject": about.subject}}
        common = {"id": f"{name}-1", "timestamp": about.at.timestamp() + 0.25, "recipient": about.address}
        return own | common | {"message": message, "user-variables": about.metadata}


class SendGrid(Vendor):
    kind = "sendgrid"

    def __init__(self):
        self._key = ec.generate_private_key(ec.SECP256R1())
        public = self._key.public_key()
        self.secret = b64(
            public.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
        )

    def sign(self, events, age=0):
        body = json.dumps(events if isinstance(events, list) else [events]).encode() + b"\r\n"
        return Post(body, self.headers_for(body, age))

    def headers_for(self, body, age=0):
        timestamp = str(int(time.time() - age))
        signature = self._key.sign(timestamp.encode() + body, ec.ECDSA(hashes.SHA256()))
        prefix = "X-Twilio-Email-Event-Webhook"
        return {f"{prefix}-Timestamp": timestamp, f"{prefix}-Signature": b64(signature)}

    def event(self, name, about):
        own = {
            "accepted": {"event": "processed"},
            "delivered": {"event": "delivered", "response": "250 OK"},
            "deferred": {"event": "deferred", "response": about.words, "attempt": "1"},
            "hard": {"event": "bounce", "type": "bounce", "status": "5.1.1", "reason": about.words},
            "soft": {"event": "bounce", "type": "blocked", "status": "5.7.1", "reason": about.words},
            "rejected": {"event": "dropped", "reason": "Bounced Address"},
            "complained": {"event": "spamreport"},
            "opened": {"event": "open"},
            "clicked": {"event": "click", "url": about.link},
            "unsubscribed": {"event": "unsubscribe"},
        }[name]
        ids = {"sg_message_id": f"{about.provider_id}.filter01-1-2.0"} if about.provider_id else {}
        common = {"email": about.address, "timestamp": int(about.at.timestamp()), "sg_event_id": f"{name}-1"}
        return own | ids | common | about.metadata


class Postmark(Vendor):
    kind = "postmark"
    events = ALL_EVENTS - {"accepted"}
    max_age_seconds = None

    def __init__(self):
        self.secret = f"postmark:{secrets.token_hex(16)}"

    def sign(self, record):
        return Post(json.dumps(record).encode(), {"Authorization": f"Basic {b64(self.secret.encode())}"})

    def event(self, name, about):
        at, to = about.at.strftime("%Y-%m-%dT%H:%M:%S.0000000Z"), {"Recipient": about.address}

        def bounce(type, record="Bounce"):
            fields = {"ID": 7, "Type": type, "Details": about.words, "Subject": about.subject}
            return {"RecordType": record, "Email": about.address, "BouncedAt": at} | fields

        own = {
            "delivered": {"RecordType": "Delivery", "DeliveredAt": at, "Details": "250 OK"} | to,
            "deferred": bounce("Transient"),
            "hard": bounce("HardBounce"),
            "soft": bounce("SoftBounce"),
            "rejected": bounce("Blocked"),
            "complained": bounce("SpamComplaint", "SpamComplaint"),
            "opened": {"RecordType": "Open", "ReceivedAt": at} | to,
            "clicked": {"RecordType": "Click", "ReceivedAt": at, "OriginalLink": about.link} | to,
            "unsubscribed": {"RecordType": "SubscriptionChange", "ChangedAt": at, "SuppressSending": True}
            | {"SuppressionReason": "ManualSuppression"}
            | to,
        }[name]
        return own | {"MessageID": about.provider_id, "MessageStream": "outbound", "Metadata": about.metadata}


class Resend(Vendor):
    kind = "resend"
    events = ALL_EVENTS - {"unsubscribed"}
    max_age_seconds = 300

    def __init__(self):
        self.secret = f"whsec_{b64(secrets.token_bytes(24))}"

    def sign(self, event, age=0, id=None):
        body, id, at = json.dumps(event), id or f"msg_{uuid.uuid4().hex}", datetime.now(UTC) - timedelta(seconds=age)
        signature = Webhook(self.secret).sign(id, at, body)
        return Post(
            body.encode(), {"svix-id": id, "svix-timestamp": str(int(at.timestamp())), "svix-signature": signature}
        )

    def event(self, name, about):
        def bounce(type):
            return "bounced", {"bounce": {"type": type, "subType": "General", "diagnosticCode": [about.words]}}

        type, own = {
            "accepted": ("sent", {}),
            "deferred": ("delivery_delayed", {}),
            "hard": bounce("Permanent"),
            "soft": bounce("Transient"),
            "rejected": ("failed", {"failed": {"reason": "reached_daily_quota"}}),
            "clicked": ("clicked", {"click": {"link": about.link}}),
        }.get(name, (name, {}))
        data = {"email_id": about.provider_id, "to": [about.address], "subject": about.subject, "tags": about.metadata}
        return {"type": f"email.{type}", "created_at": iso(about.at), "data": data | own}


@cache
def _amazon(name):
    key = rsa.generate_private_key(65537, 2048)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, HAPPENED, HAPPENED + timedelta(36500))
    return key, builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


class Ses(Vendor):
    kind = "ses"
    secret = "unused"

    def __init__(self, signer="amazon"):
        self._key, self.certificate = _amazon(signer)

    def provider(self, **settings):
        own = {"region": "eu-west-1", "sns_topic_arn": TOPIC, "secret_env": None, "webhook_secret_env": None}
        return super().provider(**own | settings)

    def sign(self, event, age=0, version="2", **fields):
        envelope = {
            "Type": "Notification",
            "MessageId": str(uuid.uuid4()),
            "TopicArn": TOPIC,
            "Message": event if isinstance(event, str) else json.dumps(event),
            "Timestamp": iso(datetime.now(UTC) - timedelta(seconds=age)),
            "SigningCertURL": CERTIFICATE_URL,
        } | fields
        names = ("Message", "MessageId", "Subject", "SubscribeURL", "Timestamp", "Token", "TopicArn", "Type")
        text = "".join(f"{name}\n{envelope[name]}\n" for name in names if envelope.get(name) is not None)
        signature = self._key.sign(
            text.encode(), padding.PKCS1v15(), hashes.SHA1() if version == "1" else hashes.SHA256()
        )
        body = json.dumps(envelope | {"SignatureVersion": version, "Signature": b64(signature)})
        return Post(body.encode(), {"Content-Type": "text/plain; charset=UTF-8"})

    def event(self, name, about):
        named = [{"emailAddress": about.address, "diagnosticCode": about.words}]
        type, own = {
            "accepted": ("Send", {}),
            "delivered": ("Delivery", {"recipients": [about.address], "smtpResponse": "250 OK"}),
            "deferred": ("DeliveryDelay", {"delayType": "General", "delayedRecipients": named}),
            "hard": ("Bounce", {"bounceType": "Permanent", "bounceSubType": "General", "bouncedRecipients": named}),
            "soft": ("Bounce", {"bounceType": "Transient", "bounceSubType": "MailboxFull", "bouncedRecipients": named}),
            "rejected": ("Reject", {"reason": "Bad content"}),
            "complained": ("Complaint", {"complainedRecipients": named, "complaintFeedbackType": "abuse"}),
            "opened": ("Open", {}),
            "clicked": ("Click", {"link": about.link}),
            "unsubscribed": ("Subscription", {"newTopicPreferences": {"unsubscribeAll": True}}),
        }[name]
        mail = {
            "messageId": about.provider_id,
            "destination": [about.address],
            "tags": {name: [value] for name, value in about.metadata.items()},
            "commonHeaders": {"subject": about.subject},
        }
        return {"eventType": type, "mail": mail, type[0].lower() + type[1:]: own | {"timestamp": iso(about.at)}}


VENDORS = {vendor.kind: vendor for vendor in (Ses, Postmark, SendGrid, Mailgun, Resend)}
