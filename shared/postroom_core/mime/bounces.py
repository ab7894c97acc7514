"""Decides from a status code and a server's words whether an address is dead.

A wrong suppression costs a person their password resets, and a missed one costs one more bounce. So any sign of
another cause outweighs every sign that the address is dead.
"""

import re
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

# A reply says what it has to say in its first lines. The rest is not read, which bounds the time.
MAX_TEXT_LENGTH = 4096
# A lapsed registration or a broken zone is usually repaired within days, and the mailboxes come back with it.
DEAD_DOMAIN_LIFETIME = timedelta(days=7)


class BounceDiagnosis(StrEnum):
    NO_MAILBOX = "no_mailbox"
    NO_DOMAIN = "no_domain"
    OTHER_CAUSE = "other_cause"
    """It names something else, such as a full mailbox, a block, a rate, the sender or a passing fault."""
    UNCLEAR = "unclear"
    """It names no cause."""

    @property
    def dead(self) -> bool:
        return self in (BounceDiagnosis.NO_MAILBOX, BounceDiagnosis.NO_DOMAIN)

    @property
    def lifetime(self) -> timedelta | None:
        """How long a dead address is suppressed. None is for good."""
        return DEAD_DOMAIN_LIFETIME if self is BounceDiagnosis.NO_DOMAIN else None


class _Sign(StrEnum):
    """What a reply's words can point to. Each value is a phrase that shows this sign and no other."""

    FULL = "mailbox full"
    TOO_LARGE = "too large"
    TOO_FAST = "rate limit"
    BLOCKED = "blocked"
    SENDER = "sender refused"
    TEMPORARY = "temporary fault"
    DENIED = "access denied"
    REJECTED = "recipient address rejected"
    DISABLED = "disabled"
    NO_MAILBOX = "no such mailbox"
    USER_UNKNOWN = "user unknown"
    AFTER_DATA = "after end of data"
    NO_DOMAIN = "no such domain"


AFTER_DATA = f"({_Sign.AFTER_DATA})"
"""Added to a reply that answered the whole mail and not RCPT."""


def _any_of(*patterns: str) -> re.Pattern[str]:
    """Each must begin a word. A leading space is found faster than a word boundary."""
    return re.compile(f" (?:{'|'.join(patterns)})")


# These are matched against `_words`, in which "x" stands for an address or a host name.
_USER = r"(?:user|recipient|mail ?box|address|addressee|alias|local part|user ?name|e ?mail account)s?"
_DOMAIN = r"(?:domain|host)(?: ?name)?"
_FILLER = r"(?:x |name |is |was |that you tried to reach ){0,3}"
_MISSING = r"(?:not (?:be )?found|not known|(?:does not|doesnt|do not|not) exist|no longer exist|non ?existent)"
_PHRASES = {
    _Sign.FULL: _any_of(r"(?:mailbox)?full\b|(?:over)?quota|storage|insufficient|(?:out of|enough|disk) space"),
    _Sign.TOO_LARGE: _any_of(r"too (?:large|big|long)|size limit|(?:message|mailbox|maximum) size"),
    _Sign.TOO_FAST: _any_of(
        r"rate\b|ratelimit|throttl|too (?:many|fast|quickly|much)|limit (?:exceeded|reached)|frequency"
    ),
    _Sign.BLOCKED: _any_of(
        r"(?:esp)?block|black ?list|deny ?list|banned|spam|reputation|dnsbl|rbl\b|abuse|virus|polic[yi]|content\b",
        r"prohibit|not (?:allowed|permitted|authori[sz]ed)|recipient preferences|filtered",
        r"junk|is listed|permission to|tls (?:is )?required|smtputf",
        r"relay(?:ing)? (?:access |is )?(?:denied|not)|to relay",
    ),
    _Sign.SENDER: _any_of(
        r"senders? (?:x )?(?:e ?mail|address|domain|verif|rejected|refused|denied|unknown|not|is|has|does|invalid)",
        r"(?:(?:in)?valid|unknown|bad|of|for|such|unroute?able) sender|envelope (?:sender|from)|originator address",
        r"mail from\b|return path|reply to (?:address|header)|sending domain|verification failed for|callout",
        r"from (?:address|domain|header)|in (?:the )?(?:\w+ ){0,2}header|your (?:account|domain|host|ip|server)",
        r"spf\b|dkim|dmarc|(?:un)?authenticat|password|reverse (?:dns|lookup)|rdns|ptr\b|helo\b|ehlo\b|client host",
    ),
    _Sign.TEMPORARY: _any_of(r"temporar|try (?:again )?later|found try again|gr[ae]y ?list|timed out|timeout|servfail"),
    _Sign.DENIED: _any_of(r"(?:access|permission) denied"),
    _Sign.REJECTED: _any_of(r"recipient address rejected"),
    _Sign.DISABLED: _any_of(r"disabled|deactivated|inactive|discontinued"),
    _Sign.NO_MAILBOX: _any_of(
        rf"(?:no such|non ?existent) (?:local |virtual |e ?mail )?(?:{_USER}|account|person)\b",
        rf"(?:unknown|invalid) (?:local |virtual |e ?mail )?(?!user\b){_USER}\b|invalid user\b",
        rf"{_USER} {_FILLER}{_MISSING}|(?!user\b){_USER} {_FILLER}unknown",
        rf"no {_USER} (?:here|found|(?:by|of|with) that name)|not a (?:valid|known) (?:user|mailbox|recipient)",
        r"user doesnt have an? x account|recip(?:ient)?notfound",
    ),
    _Sign.USER_UNKNOWN: _any_of(rf"user {_FILLER}unknown|unknown (?:local |virtual )?user\b"),
    _Sign.AFTER_DATA: _any_of(r"end of data|(?:reply to|command) data\b"),
    _Sign.NO_DOMAIN: _any_of(
        rf"(?:no such|unknown|non ?existent) {_DOMAIN}\b|invalid domain|{_DOMAIN} {_FILLER}(?:unknown|{_MISSING})",
        r"nxdomain|(?:null ?|no )mx\b|unroute?able (?:address|domain|mail domain)",
        # Exim's words for a null MX. Without "indicated", it is how a server greets a client that it has blocked.
        r"indicated no smtp service|couldnt find (?:any host|a mail exchanger)",
    ),
}
_OTHER_CAUSES = {_Sign.FULL, _Sign.TOO_LARGE, _Sign.TOO_FAST, _Sign.BLOCKED, _Sign.SENDER, _Sign.TEMPORARY}

# The look-arounds keep parts of IP addresses, ids and version numbers out.
_STATUS = re.compile(r"(?<![\w.])[45]\.[0-7]\.\d{1,3}(?!\.?\d)")
_REPLY_CODE = re.compile(r"""(?<![^\s;:(\["])[45][0-5]\d(?![^\s;:-])""")
# RFC 3463. RFC 7505 gives 5.1.10 to a domain that takes no mail, and Microsoft to an unknown recipient.
_NO_MAILBOX_STATUSES = {"5.1.1", "5.1.3", "5.1.6", "5.1.10"}
# Temporary, or about the sender, the state of a mailbox that exists, the system, the route, the content or a policy.
_OTHER_CODE = re.compile(r"4.*|5\.1\.[789]|5\.2\.(?!1$).*|5\.[367]\..*|5\.4\.(?!(?:[014]|310)$).*")
_STORAGE_EXCEEDED = "552"
_CODES_IN_SUMMARY = 8

# Resend follows the reply with advice of its own, which speaks of reputation whatever the cause was.
_ADVICE = re.compile(r"the recipients email provider sent a (?:hard|general) bounce message.*", re.DOTALL)
# The address belongs before the second colon. A reply to the whole mail leaves it out.
_NOBODY_NAMED = re.compile(r"\b550:? : user unknown")
_LINK = re.compile(r"https?://\S+")
_TOKEN = re.compile(r"[^\s<>()\[\],;:\"]+")
_NAME = re.compile(r"@|[a-z\d]\.[a-z]{2}")
_WORD = re.compile(r"[a-z]+")


@dataclass(frozen=True, slots=True)
class _Reading:
    codes: frozenset[str]
    signs: frozenset[_Sign]


def classify_bounce(status: str, text: str) -> BounceDiagnosis:
    """`status` is a reply code, an enhanced status code, both or empty. Codes in `text` count as well."""
    reading = _read(f"{status} {text[:MAX_TEXT_LENGTH]}" if status else text)
    codes, signs = reading.codes, reading.signs
    if signs & _OTHER_CAUSES or any(map(_OTHER_CODE.fullmatch, codes)):
        return BounceDiagnosis.OTHER_CAUSE
    if "5.4.1" in codes:
        # Microsoft 365 says this of an address that is not in the tenant's directory.
        return BounceDiagnosis.NO_MAILBOX if _Sign.REJECTED in signs else BounceDiagnosis.OTHER_CAUSE
    if _Sign.DENIED in signs:
        return BounceDiagnosis.OTHER_CAUSE
    # Japan's mobile carriers say "user unknown" after the data when a live mailbox filters out the sender.
    if _Sign.NO_MAILBOX in signs or (_Sign.USER_UNKNOWN in signs and _Sign.AFTER_DATA not in signs):
        return BounceDiagnosis.NO_DOMAIN if _Sign.NO_DOMAIN in signs else BounceDiagnosis.NO_MAILBOX
    if _Sign.NO_DOMAIN in signs or "5.1.2" in codes:
        return BounceDiagnosis.NO_DOMAIN
    if "5.2.1" in codes:
        return BounceDiagnosis.NO_MAILBOX if _Sign.DISABLED in signs else BounceDiagnosis.OTHER_CAUSE
    if _STORAGE_EXCEEDED in codes:
        return BounceDiagnosis.OTHER_CAUSE
    return BounceDiagnosis.NO_MAILBOX if codes & _NO_MAILBOX_STATUSES else BounceDiagnosis.UNCLEAR


def names_another_cause(text: str) -> bool:
    """Whether the reply points to something other than a dead address."""
    return classify_bounce("", text) is BounceDiagnosis.OTHER_CAUSE


def has_status_code(text: str) -> bool:
    """Whether the text quotes a mail server's refusal."""
    return bool(_read(text).codes)


def summarize_bounce(text: str) -> str:
    """The codes, then fixed phrases in place of the words. It is classified as `text` is, and quotes none of it."""
    reading = _read(text)
    # A server may list any number of codes. Those that decide are kept first.
    deciding = {*_NO_MAILBOX_STATUSES, "5.1.2", "5.2.1", "5.4.1", _STORAGE_EXCEEDED}
    ranked = sorted(reading.codes, key=lambda code: (not _OTHER_CODE.fullmatch(code), code not in deciding, code))
    codes = sorted(ranked[:_CODES_IN_SUMMARY], key=lambda code: ("." in code, code))
    return " ".join([*codes, ", ".join(sign for sign in _Sign if sign in reading.signs)]).strip()


def _read(text: str) -> _Reading:
    reply = _ADVICE.sub("", text[:MAX_TEXT_LENGTH].lower().replace("'", "").replace("\u2019", ""))
    reply = _LINK.sub(" ", reply)
    words = f" {_words(reply)}"
    signs = {sign for sign, phrases in _PHRASES.items() if phrases.search(words)}
    if _NOBODY_NAMED.search(reply):
        signs.add(_Sign.AFTER_DATA)
    return _Reading(frozenset([*_STATUS.findall(reply), *_REPLY_CODE.findall(reply)]), frozenset(signs))


def _words(reply: str) -> str:
    """Without codes, which long replies repeat in mid-sentence, and without names: full@example.com is not full."""
    tokens = _TOKEN.findall(reply)
    return " ".join(word for token in tokens for word in (["x"] if _NAME.search(token) else _WORD.findall(token)))
