"""A module for each provider: it reads their events into reports."""

from postroom_inbox_processor.parsers import mailgun, postmark, resend, sendgrid, ses

PARSERS = {
    "ses": ses.parse,
    "postmark": postmark.parse,
    "sendgrid": sendgrid.parse,
    "mailgun": mailgun.parse,
    "resend": resend.parse,
}
