"""Decides what kind of mail this is. It can run in a worker process."""

import re

from postroom_core.mime.parts import PartReader
from postroom_core.mime.raw import RawMime
from postroom_core.mime.reports.model import BOUNCE_HEADER, MailKind, MailReport, ReportedRecipient

_ACTIONS = {"failed": MailKind.BOUNCE, "delayed": MailKind.DELAY, "delivered": MailKind.DELIVERY}


def read_report(raw: bytes) -> MailReport:
    """Raises `Refusal` for a mail that is past a limit on parts, depth or headers, and never anything else."""
    mail = PartReader().read(RawMime.split(raw))
    tokens = tuple(one.decode() for one in re.findall(rb"%b: *(\w+)" % BOUNCE_HEADER.encode(), mail.mime.body))
    recipients = []
    for part in mail.walk():
        if part.media_type == "message/feedback-report":
            return MailReport(MailKind.COMPLAINT, quoted_tokens=tokens)
        if part.media_type == "message/delivery-status":
            for block in re.split(rb"\r?\n\r?\n", bytes(part.mime.body)):
                fields = {one.key: one.value.decode(errors="replace") for one in RawMime.split(block).headers}
                if action := _ACTIONS.get(fields.get("action", "")):
                    final = fields.get("final-recipient", "").rpartition(";")[2].strip()
                    ours = fields.get("original-recipient", final).rpartition(";")[2].strip()
                    status = fields.get("status", "")
                    reply = f"{status} {fields.get('diagnostic-code', '')}"
                    recipients.append(ReportedRecipient(ours, action, status, reply, None if ours == final else final))
    if recipients:
        return MailReport(recipients[0].action, tuple(recipients), quoted_tokens=tokens)
    return MailReport(MailKind.MAIL if mail.keyword("auto-submitted") in ("", "no") else MailKind.AUTO_REPLY)
