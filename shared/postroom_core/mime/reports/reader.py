"""Decides what kind of mail this is, and reads it if it is a report. It can run in a worker process."""

from dataclasses import replace

from postroom_core.mime.parts import PartReader
from postroom_core.mime.raw import RawMime
from postroom_core.mime.reports.delivery_status import read_delivery_status
from postroom_core.mime.reports.feedback import read_feedback
from postroom_core.mime.reports.fields import addresses_in, first_value, read_fields
from postroom_core.mime.reports.model import MailKind, MailReport, ReportedRecipient
from postroom_core.mime.reports.notices import Notice
from postroom_core.mime.reports.origin import Origin
from postroom_core.mime.reports.sections import Sections, read_sections
from postroom_core.mime.reports.ses_notifications import read_ses_notification

_BY_SEVERITY = (MailKind.BOUNCE, MailKind.DELAY, MailKind.DELIVERY)


def read_report(raw: bytes, *, null_sender: bool = False) -> MailReport:
    """Raises `Refusal` for a mail that is past a limit on parts, depth or headers, and never anything else.

    `null_sender` says that the envelope had no sender. A Return-Path header can say that as well.
    """
    reader = PartReader()
    mail = reader.read(RawMime.split(raw))
    origin, sections = Origin(mail, null_sender=null_sender), read_sections(mail, reader)
    report = (
        read_ses_notification(sections.notice, origin)
        or read_feedback(sections, origin)
        or _read_receipt(sections, origin)
        or _read_bounce(sections, origin)
    )
    if report is None:
        return MailReport(MailKind.AUTO_REPLY if origin.is_automatic else MailKind.MAIL)
    return replace(report, quoted_tokens=report.quoted_tokens or sections.tokens, passed_on=sections.passed_on)


def _read_receipt(sections: Sections, origin: Origin) -> MailReport | None:
    """A read receipt names no recipient here, because it says nothing that changes a message."""
    if sections.receipt is None or not origin.vouches_for_report_parts(sections.notice):
        return None
    fields, notice = list(read_fields(sections.receipt)), Notice(sections, origin).words
    disposition = first_value(fields, "disposition").lower()
    # Sieve refuses mail with a receipt (RFC 5429), and Dovecot does so for a full mailbox too.
    if not (disposition.startswith("automatic") and "deleted" in disposition and "reject" in notice.lower()):
        return MailReport(MailKind.DELIVERY)
    # The mailbox's owner may write any reason, even "no such user". The classifier calls "Filtered" a soft bounce.
    reply = f"Filtered: {notice}"
    addresses = addresses_in(first_value(fields, "final-recipient"))[:1]
    return _summed_up(
        [ReportedRecipient(one, MailKind.BOUNCE, reply=reply) for one in addresses], MailKind.BOUNCE, reply
    )


def _read_bounce(sections: Sections, origin: Origin) -> MailReport | None:
    has_status = sections.status is not None and origin.vouches_for_report_parts(sections.notice)
    if not has_status and not origin.is_server_notice(sections):
        return None
    notice, action = Notice(sections, origin), origin.action(sections.notice)
    recipients = read_delivery_status(sections.status or sections.notice, notice, action)
    recipients = recipients or notice.read(action)
    return _summed_up(recipients, action, notice.words)


def _summed_up(recipients: list[ReportedRecipient], otherwise: MailKind, words: str) -> MailReport:
    if not recipients:
        return MailReport(otherwise, reply=words)
    distinct = {(one.address, one.forwarded_to, one.action): one for one in recipients}
    return MailReport(min((one.action for one in recipients), key=_BY_SEVERITY.index), tuple(distinct.values()))
