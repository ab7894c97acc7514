"""What an SMTP reply means, which depends on the command that it answers."""

import re
from enum import Enum, auto

from aiosmtplib import SMTPResponse

from postroom.delivery.outcome import Outcome, Verdict

CLOSING = 421

_ENHANCED_STATUS = re.compile(r"#?([245]\.\d{1,3}\.\d{1,3})\b")
_NO_SUCH_MAILBOX = {"5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10", "5.2.1"}
_LOGIN_NEEDED = {530, 534, 535, 538}
_TOO_LARGE = 552

_QUOTA_SPENT = re.compile(
    r"\b(daily|monthly) [\w ]{0,30}(limit|quota)|sending (limit|quota)|submissionquota|credits exceeded"
    r"|domain \S+ is not allowed to send"
)
_TOO_FAST = re.compile(
    r"rate.?limit|sending rate|submission rate|throttl|too (fast|quickly)|concurrent connections"
    r"|too many (messages|e?mails|connections|login|requests)"
)
# Postfix holds back its refusal of a client or a sender until RCPT; SES and Microsoft 365 until after the data.
_ABOUT_THE_SENDER = re.compile(
    r"relay(ing)? (access |is )?(denied|not permitted|not allowed|prohibited)|(unable|not permitted) to relay"
    r"|(sender address|client host|helo command) rejected|sender verify failed|authentication (is )?required"
    r"|address is not verified|verified sender|sendasdenied|sending (is )?(paused|suspended)|storedrv.*mailbox.?full"
    r"|mailbox full.*storedrv"
)


class Stage(Enum):
    SESSION = auto()
    """The greeting, EHLO, STARTTLS or AUTH."""
    MAIL = auto()
    RCPT = auto()
    DATA = auto()


def refusal(stage: Stage, reply: SMTPResponse) -> Outcome:
    status = _enhanced_status(reply)
    verdict = _verdict(stage, reply, status)
    hard_bounce = verdict is Verdict.BAD_RECIPIENT and status in _NO_SUCH_MAILBOX
    detail = reply.message.removeprefix(status).strip()
    return Outcome(verdict, f"{reply.code} {status}".strip(), detail, hard_bounce=hard_bounce)


def too_many_recipients(reply: SMTPResponse) -> bool:
    """RFC 5321, 4.5.3.1.10: old servers say it with 552."""
    return reply.code in (452, 552) and (
        _enhanced_status(reply).endswith(".5.3") or "too many recipients" in reply.message.lower()
    )


def _enhanced_status(reply: SMTPResponse) -> str:
    found = _ENHANCED_STATUS.match(reply.message)
    return found[1] if found else ""


def _verdict(stage: Stage, reply: SMTPResponse, status: str) -> Verdict:
    final = 500 <= reply.code < 600
    # Replies quote addresses, and throttle@example.com must not hold up a provider.
    words = " ".join(word for word in reply.message.lower().split() if "@" not in word)
    # x.2.x at RCPT is the state of that one mailbox, whose quota and rate are not ours.
    if not (stage is Stage.RCPT and (status[1:4] == ".2." or status in _NO_SUCH_MAILBOX)):
        if status == "5.4.5" or _QUOTA_SPENT.search(words):
            return Verdict.ACCOUNT_FAULT
        if _TOO_FAST.search(words):
            return Verdict.THROTTLED
    if not final:
        return Verdict.TRANSIENT
    if stage is Stage.SESSION or reply.code in _LOGIN_NEEDED or _ABOUT_THE_SENDER.search(words):
        return Verdict.ACCOUNT_FAULT
    if stage is Stage.MAIL:
        return Verdict.PERMANENT if reply.code == _TOO_LARGE or status == "5.3.4" else Verdict.ACCOUNT_FAULT
    if stage is Stage.RCPT and not status.startswith("5.7."):
        return Verdict.BAD_RECIPIENT
    return Verdict.PERMANENT
