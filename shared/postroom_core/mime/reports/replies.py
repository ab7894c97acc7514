"""Puts together the status and the words that a report has for one recipient."""

import re
from collections.abc import Collection

from postroom.addresses import address_key, one_line
from postroom_core.mime.bounces import AFTER_DATA, MAX_TEXT_LENGTH, BounceDiagnosis, classify_bounce
from postroom_core.mime.reports.fields import ADDRESS
from postroom_core.mime.reports.model import MailKind, ReportedRecipient

_STATUS = re.compile(r"(?<![\w.])[245]\.[0-7]\.\d{1,3}(?!\.?\d)", re.ASCII)
# The same reply means something else when it answers another command, and each server says in its own way which it was.
_STAGES = {
    "(in reply to MAIL FROM)": re.compile(
        r"(?:after|reply to|like our) (?:pipelined )?mail (?:from|command)|sender was rejected|\[mail_from\]"
        r"|>>> mail from:\S*+(?: \w++=\S++)*+ <<< [45]",
        re.IGNORECASE,
    ),
    AFTER_DATA: re.compile(
        r"end of data|(?:reply to|final|after|command|failed on|like our) data\b|after i sent the message|\[body\]"
        r"|\(state 18\)|for text command"
        # Sendmail lists a pipelined RCPT's reply under DATA too. Only a refusal of the data is followed by this 554.
        r"|>>> data <<< .{0,500}554 5\.0\.0 service unavailable",
        re.IGNORECASE,
    ),
}
_REFUSAL_CODE = re.compile(r"(?<![\w.])5[05]\d[ :-]")
# A server names the address that it refuses within this many characters of its code.
_NEAR_THE_CODE = 80


def find_status(text: str) -> str:
    """Returns the first enhanced status code that names a cause, or else the first one."""
    codes: list[str] = _STATUS.findall(text)
    return min(codes, key=lambda code: code.endswith(".0.0") + code.endswith((".0.0", ".1.0")), default="")


def tidy(words: str) -> str:
    return " ".join(one_line(words[: 2 * MAX_TEXT_LENGTH]).split())[:MAX_TEXT_LENGTH]


def is_unclear(words: str) -> bool:
    return classify_bounce("", words) is BounceDiagnosis.UNCLEAR


def _refuses_one_of(words: str, keys: Collection[str]) -> bool:
    code = _REFUSAL_CODE.search(words)
    named = code and ADDRESS.search(words, code.end())
    return bool(code and named and named.start() - code.end() < _NEAR_THE_CODE and named["address"].lower() in keys)


def reported(
    action: MailKind,
    sent_to: str,
    final: str | None,
    words: str,
    *,
    status: str = "",
    context: str = "",
    senders: Collection[str] = (),
) -> ReportedRecipient:
    """`status` is the one that the report states, and `context` what else it says about this recipient.

    `senders` are the returned mail's own addresses, in lower case.
    """
    words, context = tidy(words), tidy(f"{context} {words}")
    stages = [stage for stage, pattern in _STAGES.items() if pattern.search(context) and stage not in words]
    # A server that checks senders at RCPT may answer "user unknown" about our address, and not the recipient's.
    if _refuses_one_of(words, set(senders) - {sent_to.lower(), (final or "").lower()}):
        stages.append("(sender refused)")
    # Both statuses stay in the reply, because either may name a cause that rules out a dead address.
    stated = status if status not in _STATUS.findall(words) else ""
    reply = " ".join(filter(None, (stated, words[: MAX_TEXT_LENGTH - 100], *stages)))
    forwarded_to = final if final and address_key(final) != address_key(sent_to) else None
    return ReportedRecipient(sent_to, action, find_status(f"{words} {status}"), reply, forwarded_to)
