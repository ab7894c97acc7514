"""The mail that a recipient's side would send back: a bounce and a reply. Each answers a mail as Mailpit got it."""

from email.message import EmailMessage, Message
from email.mime.base import MIMEBase
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.policy import SMTP
from email.utils import formatdate, make_msgid

_SERVER = "mx.example.com"


def bounce_of(sent: EmailMessage, recipient: str) -> bytes:
    """A delivery status notification (RFC 3464) which says that the recipient has no mailbox."""
    about_server, about_recipient = Message(), Message()
    about_server["Reporting-MTA"] = f"dns; {_SERVER}"
    about_recipient["Final-Recipient"] = f"rfc822; {recipient}"
    about_recipient["Action"] = "failed"
    about_recipient["Status"] = "5.1.1"
    about_recipient["Diagnostic-Code"] = "smtp; 550 5.1.1 User unknown"
    status = MIMEBase("message", "delivery-status")
    status.set_payload([about_server, about_recipient])
    headers = sent.as_string().partition("\n\n")[0]
    parts = [MIMEText("Your mail could not be delivered."), status, MIMEText(headers, "rfc822-headers")]
    report = MIMEMultipart("report", _subparts=parts, report_type="delivery-status")
    report["Auto-Submitted"] = "auto-replied"
    return _with_headers(report, f"mailer-daemon@{_SERVER}", sent["Return-Path"], "Undelivered mail")


def reply_to(sent: EmailMessage, recipient: str) -> bytes:
    """A person's answer above a quote, as mail programs write it."""
    original = sent.get_body(["plain"])
    quote = "".join(f"> {line}\n" for line in original.get_content().splitlines()) if original else ""
    reply = MIMEText(f"Yes, Friday suits me.\n\nOn {sent['Date']}, {sent['From']} wrote:\n{quote}", _charset="utf-8")
    reply["In-Reply-To"] = reply["References"] = str(sent["Message-ID"])
    return _with_headers(reply, recipient, sent["Reply-To"] or sent["From"], f"Re: {sent['Subject']}")


def _with_headers(mail: Message, sender: str, to: str, subject: str) -> bytes:
    headers = {"From": sender, "To": to, "Subject": subject, "Date": formatdate()}
    for name, value in (headers | {"Message-ID": make_msgid(domain=_SERVER)}).items():
        mail[name] = str(value)
    return mail.as_bytes(policy=SMTP)
