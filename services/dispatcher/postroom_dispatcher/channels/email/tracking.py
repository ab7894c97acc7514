"""Keeps a vendor from tracking a mail where its transport has no switch for that: SES, and vendors reached by SMTP."""

import re
from dataclasses import replace

from postroom_core.email.provider import Provider
from postroom_core.mime.mail import Mail

# A pattern and not a parser, so that it also finds the links in Outlook's conditional comments.
_TRACKED_LINK = re.compile(r"<(?:a|area)(?=\s)(?![^<>]*\sses:no-track[\s=>])", re.IGNORECASE)
_SENDGRID_FILTERS = '{"filters": {"clicktrack": {"settings": {"enable": 0}}, "opentrack": {"settings": {"enable": 0}}}}'
# By the domain of the vendor's SMTP servers.
_OPT_OUT_HEADERS = {
    "sendgrid.net": {"X-SMTPAPI": _SENDGRID_FILTERS},
    "mailgun.org": {"X-Mailgun-Track": "no", "X-Mailgun-Track-Clicks": "no", "X-Mailgun-Track-Opens": "no"},
    "postmarkapp.com": {"X-PM-TrackLinks": "None", "X-PM-TrackOpens": "false"},
    "mailjet.com": {"X-Mailjet-TrackClick": "0", "X-Mailjet-TrackOpen": "0"},
    "sparkpostmail.com": {"X-MSYS-API": '{"options": {"click_tracking": false, "open_tracking": false}}'},
}


def untracked(mail: Mail, provider: Provider) -> Mail:
    """It is done for each attempt, since a fallback may be another vendor."""
    if provider.is_ses and mail.html:
        # SES takes the attribute out again, and leaves the links of the text part alone.
        return replace(mail, html=_TRACKED_LINK.sub(r"\g<0> ses:no-track", mail.html))
    domain = ".".join((provider.host or "").lower().rstrip(".").split(".")[-2:])
    if headers := _OPT_OUT_HEADERS.get(domain):
        return replace(mail, headers=(*mail.headers, *headers.items()))
    return mail
