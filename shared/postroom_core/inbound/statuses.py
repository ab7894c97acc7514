"""Why a received mail has its status, and what tied it to its owner."""

from postroom.enums import Choice


class InboundReason(Choice):
    # These leave a mail UNMATCHED.
    NO_MATCH = "no_match"
    SEVERAL_MATCHES = "several_matches"
    OTHER_SENDER = "other_sender"
    FAILED_CHECKS = "failed_checks"
    ANSWERS_SECURITY = "answers_security"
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
