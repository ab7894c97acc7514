import copy
import json
from datetime import UTC, datetime

import pytest

from postroom_inbox_processor.entry import NOT_KEPT, UNREADABLE, Entry, read_reports
from tests.support.hooks import HAPPENED, VENDORS, About

MEANINGS = {
    "accepted": (None, None),
    "delivered": ("DELIVERED", None),
    "deferred": ("DEFERRED", None),
    "hard": ("BOUNCED", "hard"),
    "soft": ("BOUNCED", "soft"),
    "rejected": ("REJECTED", None),
    "complained": ("COMPLAINED", None),
    "opened": ("OPENED", None),
    "clicked": ("CLICKED", None),
    "unsubscribed": ("UNSUBSCRIBED", None),
}
EVENTS = [(kind, name) for kind, vendor in VENDORS.items() for name in sorted(vendor.events)]
RESENDS_ADVICE = "The recipient's email provider sent a hard bounce message. More of these harm your reputation."


def read_body(kind, body):
    entry = Entry(1, kind, kind, datetime.now(UTC), False, body)
    return read_reports(entry), entry.left_out


def read(kind, event):
    posted = {
        "ses": {"Type": "Notification", "Message": json.dumps(event)},
        "mailgun": {"event-data": event},
        "sendgrid": [event],
    }.get(kind, event)
    return read_body(kind, json.dumps(posted).encode())[0]


def changed(event, path, value):
    event = part = copy.deepcopy(event)
    for step in path[:-1]:
        part = part[step]
    part[path[-1]] = value
    return event


def paths(value):
    for step, part in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (step,)
        yield from ((step, *rest) for rest in paths(part))


@pytest.mark.parametrize(("kind", "name"), EVENTS)
def test_every_event_of_every_provider(kind, name):
    (report,) = read(kind, VENDORS[kind]().event(name, About()))
    assert (report.type, report.bounce) == MEANINGS[name]
    assert (report.message_id, report.provider_message_id, report.addresses) == ("42", "their-id", ("pat@example.com",))
    assert report.occurred_at.replace(microsecond=0) == HAPPENED


@pytest.mark.parametrize(
    ("kind", "name", "changes", "meaning"),
    [
        ("ses", "hard", {"bounce.bounceSubType": "NoEmail"}, ("BOUNCED", "hard")),
        ("ses", "hard", {"bounce.bounceSubType": "Suppressed"}, ("BOUNCED", "hard")),
        ("ses", "hard", {"bounce.bounceSubType": "OnAccountSuppressionList"}, ("REJECTED", None)),
        ("ses", "hard", {"bounce.bounceType": "Undetermined"}, ("BOUNCED", "hard")),
        ("ses", "hard", {"eventType": None, "notificationType": "Bounce"}, ("BOUNCED", "hard")),
        ("ses", "complained", {"complaint.complaintFeedbackType": "not-spam"}, None),
        ("ses", "complained", {"complaint.complaintFeedbackType": "auth-failure"}, None),
        ("ses", "complained", {"complaint.complaintSubType": "OnAccountSuppressionList"}, ("REJECTED", None)),
        ("ses", "unsubscribed", {"subscription.newTopicPreferences.unsubscribeAll": False}, None),
        ("ses", "accepted", {"eventType": "Rendering Failure"}, None),
        ("postmark", "hard", {"Type": "BadEmailAddress"}, ("BOUNCED", "hard")),
        ("postmark", "hard", {"Type": "AutoResponder"}, None),
        ("postmark", "hard", {"Type": "DnsError"}, ("DEFERRED", None)),
        ("postmark", "hard", {"Type": "DMARCPolicy"}, ("REJECTED", None)),
        ("postmark", "hard", {"Type": "Unknown", "Details": None}, ("BOUNCED", "undetermined")),
        ("postmark", "hard", {"Type": "Unsubscribe"}, ("UNSUBSCRIBED", None)),
        ("postmark", "unsubscribed", {"SuppressSending": False}, None),
        ("postmark", "unsubscribed", {"SuppressionReason": "SpamComplaint"}, ("COMPLAINED", None)),
        ("sendgrid", "hard", {"type": "expired"}, ("BOUNCED", "soft")),
        ("sendgrid", "hard", {"type": None, "status": None, "reason": None}, ("BOUNCED", "undetermined")),
        ("sendgrid", "unsubscribed", {"event": "group_unsubscribe"}, ("UNSUBSCRIBED", None)),
        ("sendgrid", "unsubscribed", {"event": "group_resubscribe"}, None),
        ("mailgun", "hard", {"reason": "generic"}, ("BOUNCED", "hard")),
        ("mailgun", "hard", {"delivery-status": None}, ("BOUNCED", "hard")),
        ("mailgun", "hard", {"delivery-status.enhanced-code": "5.7.1"}, ("BOUNCED", "soft")),
        ("mailgun", "hard", {"delivery-status.enhanced-code": "5.1.8"}, ("BOUNCED", "soft")),
        ("mailgun", "hard", {"reason": "espblock", "delivery-status": {"code": 550}}, ("BOUNCED", "soft")),
        ("mailgun", "hard", {"reason": "old", "delivery-status": {"code": 602}}, ("BOUNCED", "soft")),
        ("mailgun", "hard", {"reason": "suppress-unsubscribe"}, ("REJECTED", None)),
        ("resend", "hard", {"data.bounce": {"type": "Undetermined"}}, ("BOUNCED", "undetermined")),
        ("resend", "hard", {"data.bounce.subType": "OnAccountSuppressionList"}, ("REJECTED", None)),
        ("resend", "hard", {"data.bounce.message": RESENDS_ADVICE}, ("BOUNCED", "hard")),
        ("resend", "soft", {"data.bounce.diagnosticCode": [None]}, (None, None)),
        ("resend", "hard", {"type": "email.suppressed"}, ("REJECTED", None)),
        ("resend", "hard", {"type": "contact.created"}, None),
    ],
)
def test_not_every_bounce_is_a_dead_mailbox(kind, name, changes, meaning):
    event = VENDORS[kind]().event(name, About())
    for path, value in changes.items():
        event = changed(event, path.split("."), value)
    assert [(report.type, report.bounce) for report in read(kind, event)] == ([meaning] if meaning else [])


@pytest.mark.parametrize("kind", VENDORS)
def test_no_odd_value_in_any_field_crashes_a_parser_or_reaches_the_database(kind):
    vendor = VENDORS[kind]()
    for event in (vendor.event(name, About()) for own, name in EVENTS if own == kind):
        for path in paths(event):
            for odd in (None, "", " ", 10**30, -1.5, True, [], [None], {}, "a\x00\ud83d\n"):
                for report in read(kind, changed(event, path, odd)):
                    words = "".join([report.message_id, report.provider_message_id, report.detail, *report.addresses])
                    assert b"\x00" not in words.encode()


def test_identity_notifications_carry_our_id_in_a_header():
    event = VENDORS["ses"]().event("hard", About(our_id=None))
    event["mail"]["headers"] = [{"name": "From", "value": "x"}, {"name": "X-Postroom-Id", "value": "7"}]
    assert read("ses", event)[0].message_id == "7"


@pytest.mark.parametrize(
    ("kind", "body", "why"),
    [
        ("ses", {"Type": "Notification", "Message": "Successfully validated SNS topic for Amazon SES"}, NOT_KEPT),
        ("ses", {"Type": "SubscriptionConfirmation", "Message": "You have chosen"}, NOT_KEPT),
        ("ses", {"Type": "Notification", "Message": "[" * 100_000}, UNREADABLE),
        ("postmark", {"Subject": "an inbound mail"}, UNREADABLE),
    ],
    ids=range(4),
)
def test_what_is_no_event_is_counted(kind, body, why):
    assert read_body(kind, json.dumps(body).encode()) == ([], {why: 1})
