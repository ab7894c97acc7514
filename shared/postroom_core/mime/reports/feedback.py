"""Reads complaints: feedback reports (RFC 5965), and those of Microsoft's junk mail reporting programme."""

from postroom_core.mime.reports.fields import addresses_in, first_value, read_fields
from postroom_core.mime.reports.model import MAX_RECIPIENTS, MailKind, MailReport, ReportedRecipient
from postroom_core.mime.reports.origin import Origin
from postroom_core.mime.reports.sections import Sections

# `not-spam` withdraws a complaint. The other two report a failed check of a signature.
_NO_COMPLAINTS = ("not-spam", "auth-failure", "dkim")
_MICROSOFT_RECIPIENT = "x-hmxmroriginalrecipient"


def read_feedback(sections: Sections, origin: Origin) -> MailReport | None:
    if sections.feedback is not None and origin.vouches_for_feedback(sections.notice):
        fields = list(read_fields(sections.feedback))
        if first_value(fields, "feedback-type").lower().startswith(_NO_COMPLAINTS):
            return MailReport(MailKind.AUTO_REPLY)
        named = " ".join(value for key, value in fields if key in ("original-rcpt-to", "removal-recipient"))
    elif _is_from_microsoft(origin) and sections.returned:
        named = ""
    else:
        return None
    # The returned To is not used, because providers put a made-up address there to hide who complained.
    addresses = addresses_in(named or sections.returned_header(_MICROSOFT_RECIPIENT))[:MAX_RECIPIENTS]
    return MailReport(MailKind.COMPLAINT, tuple(ReportedRecipient(one, MailKind.COMPLAINT) for one in addresses))


def _is_from_microsoft(origin: Origin) -> bool:
    is_titled = origin.subject.lower().startswith("complaint about message from")
    return is_titled and "staff@hotmail.com" in addresses_in(origin.sender.lower())
