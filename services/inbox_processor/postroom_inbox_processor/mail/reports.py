"""Turns a bounce, a delay warning or a complaint that has a valid token into the reports that a webhook would give.

Anybody can mail a report, so its words only say what happened. The token says to which mail, and to whom.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from postroom_core.email.events import Bounce, FeedbackType
from postroom_core.email.tokens import Token
from postroom_core.inbound.bounces import bounce_kind
from postroom_core.inbound.parser import Report
from postroom_core.mime.bounces import summarize_bounce
from postroom_core.mime.reports.model import MailKind, MailReport, ReportedRecipient
from postroom_inbox_processor.entry import Entry
from postroom_inbox_processor.matcher import Evidence, Match, Recipient, SentMessage, address_key_or_empty

# The most serious comes first.
_TYPES = {
    MailKind.COMPLAINT: FeedbackType.COMPLAINED,
    MailKind.BOUNCE: FeedbackType.BOUNCED,
    MailKind.DELAY: FeedbackType.DEFERRED,
    MailKind.DELIVERY: FeedbackType.DELIVERED,
}


def is_about_delivery(report: MailReport) -> bool:
    """A read receipt, or a feedback report that is no complaint, names no recipient and changes nothing."""
    return report.kind in _TYPES and (report.kind is not MailKind.DELIVERY or bool(report.recipients))


def match_report(entry: Entry, report: MailReport, token: Token, message: SentMessage) -> Iterator[Match]:
    holders = [one for one in message.recipients if token.position in (None, one.position)]
    lines = report.recipients or (ReportedRecipient("", report.kind, reply=report.reply),)

    def match(holder: Recipient | None, about: Sequence[ReportedRecipient], evidence: Evidence) -> Match:
        return Match(entry, _as_report(about, passed_on=report.passed_on), message, holder, message.tenant, evidence)

    if holders and token.position is not None:
        about = _naming(holders[0], lines) or lines
        yield match(holders[0], about, _evidence(holders[0], about))
    elif holders:
        # Several recipients were given this token, so any of them could have written a report about another.
        named = [(holder, about) for holder in holders if (about := _naming(holder, lines))]
        yield from (match(holder, about, Evidence.UNPROVEN) for holder, about in named)
        if not named:
            yield match(None, lines, Evidence.UNPROVEN)


def _naming(holder: Recipient, lines: Sequence[ReportedRecipient]) -> list[ReportedRecipient]:
    return [line for line in lines if address_key_or_empty(line.address) == holder.key]


def _final_addresses(lines: Sequence[ReportedRecipient]) -> set[str]:
    return {address_key_or_empty(line.forwarded_to or line.address) for line in lines} - {""}


def _evidence(holder: Recipient, lines: Sequence[ReportedRecipient]) -> Evidence:
    return Evidence.FORWARDED if _final_addresses(lines) - {holder.key} else Evidence.DIRECT


def _as_report(lines: Sequence[ReportedRecipient], *, passed_on: bool) -> Report:
    line = min(lines, key=lambda one: list(_TYPES).index(one.action))
    # The detail is stored unencrypted, and nothing marks where a free-form notice ends and the returned body begins.
    detail = line.reply if line.is_diagnostic_code else summarize_bounce(line.reply)
    report = Report(type=_TYPES[line.action], detail=detail)
    if line.action is not MailKind.BOUNCE:
        return report
    # An address that forwards to several is a list, and a dead member does not make the list dead. A mailbox that got
    # the mail and sent it on is not dead either.
    is_alive = passed_on or len(_final_addresses(lines)) > 1
    return replace(report, bounce=Bounce.UNDETERMINED if is_alive else bounce_kind(line.reply, Bounce.UNDETERMINED))
