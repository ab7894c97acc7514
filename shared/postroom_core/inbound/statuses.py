"""The statuses of a received mail, and the reasons for them."""

from postroom.enums import Choice
from postroom.inbound import InboundStatus as InboundStatus


class InboundReason(Choice):
    # These leave a mail UNMATCHED.
    NO_MATCH = "no_match"
    SEVERAL_MATCHES = "several_matches"
    OTHER_SENDER = "other_sender"
    FAILED_CHECKS = "failed_checks"
    UNREADABLE = "unreadable"
    TOO_LARGE = "too_large"
    # These make it REJECTED.
    AUTO_REPLY = "auto_reply"
    SPAM = "spam"
    UNVERIFIED_REPORT = "unverified_report"
    OPERATOR = "operator"


class MatchedBy(Choice):
    TOKEN = "token"
    HEADERS = "headers"
    ROUTE = "route"
    OPERATOR = "operator"
