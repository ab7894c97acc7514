"""Received mail for tests: sample mails, and a way to store and process one without any listener."""

import secrets
from email.message import EmailMessage
from email.policy import SMTP

from postroom_core.delivery import transitions
from postroom_core.delivery.model import State
from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.retries import RetryDecision
from postroom_core.email.tokens import Purpose, Token, TokenSigner
from postroom_core.inbound.arrivals import Arrival, Envelope, store_arrival
from postroom_inbox_processor.service import WebhookInboxChannel
from tests.support.feedback import work_off
from tests.support.harness import mail


def letter(text="Thank you.", *, sender="pat@example.com", to="support@example.com", html=None, files=(), **headers):
    """A mail that a person wrote. `In_Reply_To` gives the header In-Reply-To, and a file is a name and its bytes."""
    mail = EmailMessage(SMTP)
    usual = {"From": sender, "To": to, "Subject": "A question", "Message_ID": f"<{secrets.token_hex(8)}@example.com>"}
    for name, value in (usual | headers).items():
        mail[name.replace("_", "-")] = value
    mail.set_content(text)
    if html:
        mail.add_alternative(html, subtype="html")
    for name, content in files:
        mail.add_attachment(content, "application", "octet-stream", filename=name)
    return bytes(mail)


def dsn(recipient="pat@example.com", *, action="failed", status="5.1.1", reply="550 User unknown", **more):
    """A report as in RFC 3464. `original` is its Original-Recipient, and `token` the signed header that it quotes."""
    original = f"Original-Recipient: rfc822; {more['original']}\n" if "original" in more else ""
    token = f"X-Postroom-Bounce: {more['token']}\n" if "token" in more else ""
    mail = f"""\
From: Mail Delivery System <mailer-daemon@mx.example.com>
To: {more.get("to", "hello@example.com")}
Subject: Delivery status
Message-ID: <{secrets.token_hex(8)}@mx.example.com>
Auto-Submitted: auto-replied
Content-Type: multipart/report; report-type=delivery-status; boundary=b

--b

This is a report on your mail.
--b
Content-Type: message/delivery-status

Reporting-MTA: dns; mx.example.com

{original}Final-Recipient: rfc822; {recipient}
Action: {action}
Status: {status}
Diagnostic-Code: smtp; {reply}

--b
Content-Type: text/rfc822-headers

{token}From: hello@example.com
Subject: Hello

--b--
"""
    return mail.replace("\n", "\r\n").encode()


async def attempted(harness, producer="default", *, verdict=Verdict.ACCEPTED, their_id=None, **fields):
    """Stores a mail and records one attempt at it, without a dispatcher."""
    result = await harness.submit(mail(**fields), producer)
    state = State.SENT if verdict is Verdict.ACCEPTED else State.WAITING
    async with harness.runtime.database.transaction() as connection:
        (claim,) = await transitions.claim_if_due(
            connection, {int(result.message_id): 0}, worker="test", provider="relay", lease_seconds=60
        )
        outcome = Outcome(verdict, provider_message_id=their_id)
        await transitions.record_if_current(connection, [(claim, outcome, RetryDecision(state, spends=True))])
    return result


def token_address(runtime, purpose, sent, position=None):
    """The bounce or reply address of a mail. `sent` is the result of its command."""
    token = Token.of(Purpose(purpose), int(sent.message_id), sent.rfc_message_id, position)
    return TokenSigner(runtime.keyring).address(token, "in.example.com")


async def arrive(harness, raw, to="support@example.com", *, process=True, **envelope):
    """Stores a mail as a way in would, has the inbox processor read it, and returns its id."""
    runtime = harness.runtime
    async with runtime.database.transaction() as connection:
        arrival = Arrival("lmtp", secrets.token_bytes(8), [Envelope(recipient=to, **envelope)], raw)
        await store_arrival(connection, runtime.keyring, arrival)
    ((id,),) = await harness.sql("SELECT max(id) FROM inbound_message")
    if process:
        await process_inbox(harness)
    return id


async def process_inbox(harness):
    await work_off(harness.runtime, WebhookInboxChannel(harness.runtime))
