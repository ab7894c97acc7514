"""Decides from a status code and a server's reply whether an address is dead.

A wrong suppression costs a person their password resets, and a missed one costs one more bounce. So any evidence of
another cause outweighs all evidence that the address is dead.
"""

import re
from datetime import timedelta
from enum import StrEnum

from postroom_core.mime.scrubber import scrub

# A reply gives its cause in its first lines. The rest is ignored, which limits the time that matching takes.
MAX_TEXT_LENGTH = 4096
# A lapsed registration or a broken zone is usually repaired within days, and the mailboxes come back with it.
DEAD_DOMAIN_LIFETIME = timedelta(days=7)


class BounceDiagnosis(StrEnum):
    NO_MAILBOX = "no_mailbox"
    NO_DOMAIN = "no_domain"
    OTHER_CAUSE = "other_cause"
    """The reply names another cause, such as a full mailbox, a block, a rate, the sender or a temporary fault."""
    UNCLEAR = "unclear"
    """The reply names no cause."""

    @property
    def dead(self) -> bool:
        return self in (BounceDiagnosis.NO_MAILBOX, BounceDiagnosis.NO_DOMAIN)

    @property
    def lifetime(self) -> timedelta | None:
        """How long a dead address is suppressed. None means permanently."""
        return DEAD_DOMAIN_LIFETIME if self is BounceDiagnosis.NO_DOMAIN else None


class _Signal(StrEnum):
    """Something that a reply's text can indicate. Each value is a phrase that matches this signal and no other."""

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


AFTER_DATA = f"({_Signal.AFTER_DATA})"
"""The SMTP transport appends this to a reply that answered the mail's data, and not a RCPT command."""


def _any_of(*patterns: str) -> re.Pattern[str]:
    """Matches any of the patterns at the start of a word. A leading space is faster to find than a word boundary."""
    return re.compile(f" (?:{'|'.join(patterns)})")


# These are matched against `_words`, in which "x" stands for an address or a host name.
_USER = r"(?:user|recipient|mail ?box|address|addressee|alias|local part|user ?name|e ?mail account)s?"
_DOMAIN = r"(?:domain|host)(?: ?name)?"
_FILLER = r"(?:x |name |is |was |that you tried to reach ){0,3}"
_MISSING = (
    r"(?:(?:not|could not|couldnt) (?:be )?found|not known"
    r"|(?:does not|doesnt|do not|not) exist|no longer exist|non ?existent)"
)
# "Send complaints to postmaster" says nothing about the recipient.
_OPTED_OUT = r"unsubscribed|opted out|complain(?:ed|t\b)"
_PHRASES = {
    _Signal.FULL: _any_of(r"(?:mailbox)?full\b|(?:over)?quota|storage|insufficient|(?:out of|enough|disk) space"),
    _Signal.TOO_LARGE: _any_of(r"too (?:large|big|long)|size limit|(?:message|mailbox|maximum) size"),
    _Signal.TOO_FAST: _any_of(
        r"rate\b|ratelimit|throttl|too (?:many|fast|quickly|much)|limit (?:exceeded|reached)|frequency"
    ),
    _Signal.BLOCKED: _any_of(
        r"(?:esp)?block|black ?list|deny ?list|banned|spam|reputation|dnsbl|rbl\b|abuse|virus|polic[yi]|content\b",
        r"prohibit|not (?:allowed|permitted|authori[sz]ed)|recipient preferences|filtered",
        # A relay may refuse an address on its own list with the status of a dead one.
        _OPTED_OUT,
        r"junk|is listed|permission to|tls (?:is )?required|smtputf",
        r"relay(?:ing)? (?:access |is )?(?:denied|not)|to relay",
    ),
    _Signal.SENDER: _any_of(
        r"senders? (?:x )?(?:e ?mail|address|domain|verif|rejected|refused|denied|unknown|not|is|has|does|invalid)",
        r"sender was (?:rejected|refused)|ip address (?:x |is |was ){0,2}(?:not|could)",
        r"(?:(?:in)?valid|unknown|bad|of|for|such|unroute?able) sender|envelope (?:sender|from)|originator address",
        r"mail from\b|return path|reply to (?:address|header)|sending domain|verification failed for|callout",
        r"from (?:address|domain|header)|in (?:the )?(?:\w+ ){0,2}header|your (?:account|domain|host|ip|server)",
        r"spf\b|dkim|dmarc|(?:un)?authenticat|password|reverse (?:dns|lookup)|rdns|ptr\b|helo\b|ehlo\b|client host",
    ),
    _Signal.TEMPORARY: _any_of(
        r"temporar|try (?:again )?later|found try again|gr[ae]y ?list|timed out|timeout|servfail",
        r"(?:couldnt|cannot|cant|unable to) (?:create|write|append)",
    ),
    _Signal.DENIED: _any_of(r"(?:access|permission) denied"),
    _Signal.REJECTED: _any_of(r"recipient address rejected"),
    _Signal.DISABLED: _any_of(r"disabled|deactivated|inactive|discontinued"),
    _Signal.NO_MAILBOX: _any_of(
        rf"(?:no such|non ?existent) (?:local |virtual |e ?mail )?(?:{_USER}|account|person)\b",
        rf"(?:unknown|invalid) (?:local |virtual |e ?mail )?(?!user\b){_USER}\b|invalid user\b",
        rf"{_USER} {_FILLER}{_MISSING}|(?!user\b){_USER} {_FILLER}unknown",
        rf"no {_USER} (?:here|found|(?:by|of|with) that name)|not a (?:valid|known) (?:user|mailbox|recipient)",
        r"user doesnt have an? x account|recip(?:ient)?notfound|bad destination mailbox address",
        rf"unknown or illegal (?:user|alias)|invalid (?:\w+ ){{0,2}}userid|{_USER} {_FILLER}not recogni[sz]ed",
        r"not listed in (?:the )?(?:domino directory|public name)|(?:recipient|user) no longer on (?:this )?server",
        r"(?:recipient|user|mailbox) (?:x )?(?:is invalid|has moved)",
    ),
    _Signal.USER_UNKNOWN: _any_of(rf"user {_FILLER}unknown|unknown (?:local |virtual )?user\b"),
    _Signal.AFTER_DATA: _any_of(r"end of data|(?:reply to|command) data\b"),
    _Signal.NO_DOMAIN: _any_of(
        rf"(?:no such|unknown|non ?existent) {_DOMAIN}\b|invalid domain|{_DOMAIN} {_FILLER}(?:unknown|{_MISSING})",
        r"nxdomain|(?:null ?|no )mx\b|unroute?able (?:address|domain|mail domain)",
        # Exim's words for a null MX. Without "indicated", it is how a server greets a client that it has blocked.
        r"indicated no smtp service|couldnt find (?:any host|a mail exchanger)",
        r"mx records point to non ?existent hosts",
    ),
}
# These are matched against the whole reply, in lower case. Most servers add English to their own language.
_OTHER_PHRASES = {
    _Signal.FULL: re.compile(r"\b(?:voll|pleine|llen[oa]|chei[ao]|piena)\b(?![@.-]\w)|переполнен|容量|已满"),
    _Signal.BLOCKED: re.compile(r"\b(?:gesperrt|bloqu[eé]\w{0,3}|bloccat[ao])\b(?![@.-]\w)|заблокирован|受信拒否"),
    _Signal.SENDER: re.compile(r"absender|exp[ée]diteur|[ée]metteur|remitente|remetente|mittente|отправител|发件人"),
    _Signal.USER_UNKNOWN: re.compile(
        r"(?:utilisateur|destinataire) inconnu|unbekannter (?:benutzer|empfänger)|(?:benutzer|empfänger) unbekannt"
        r"|(?:usu[aá]rio|destinat[aá]rio) (?:desconocido|desconhecido|inexistente)|utente sconosciuto"
        r"|пользователь не найден|(?:用户|收件人)不存在|ユーザーが存在しません"
        r"|ディレクトリ(?:には?見つかり|のリストにあり)ません"
        # Cisco's gateways say just this of an address that is not in the directory.
        r"|#5\.1\.0 address rejected"
    ),
}
_OTHER_CAUSES = {_Signal.FULL, _Signal.TOO_LARGE, _Signal.TOO_FAST, _Signal.BLOCKED, _Signal.SENDER, _Signal.TEMPORARY}

# The look-arounds keep parts of IP addresses, ids and version numbers out.
_STATUS = re.compile(r"(?<![\w.])[45]\.[0-7]\.\d{1,3}(?!\.?\d)")
_REPLY_CODE = re.compile(r"""(?<![^\s;:(\["])[45][0-5]\d(?![^\s;:-])""")
# RFC 3463. RFC 7505 gives 5.1.10 to a domain that takes no mail, and Microsoft to an unknown recipient.
_NO_MAILBOX_STATUSES = {"5.1.1", "5.1.3", "5.1.6", "5.1.10"}
# These codes are temporary, or are about the sender, an existing mailbox, the system, routing, content or a policy.
_OTHER_CODE = re.compile(r"4.*|5\.1\.[789]|5\.2\.(?!1$).*|5\.[367]\..*|5\.4\.(?!(?:[014]|310)$).*")
_STORAGE_EXCEEDED = "552"
_CODES_IN_SUMMARY = 8

# Resend follows the reply with advice of its own, which speaks of reputation whatever the cause was.
_RESEND_ADVICE = re.compile(r"the recipients email provider sent a (?:hard|general) bounce message.*", re.DOTALL)
# The address normally stands before the second colon. A reply to the mail's data leaves it out.
_UNKNOWN_WITHOUT_ADDRESS = re.compile(r"\b550:? : user unknown")
_LINK = re.compile(r"https?://\S+")
_TOKEN = re.compile(r"[^\s<>()\[\],;:\"]+")
_ADDRESS_OR_HOST = re.compile(r"@|[a-z\d]\.[a-z]{2}")
_WORD = re.compile(r"[a-z]+")


def classify_bounce(status: str, text: str) -> BounceDiagnosis:
    """`status` is a reply code, an enhanced status code, both or empty. Codes in `text` count as well."""
    codes, signals = _codes_and_signals(f"{status} {text[:MAX_TEXT_LENGTH]}" if status else text)
    if signals & _OTHER_CAUSES or any(map(_OTHER_CODE.fullmatch, codes)):
        return BounceDiagnosis.OTHER_CAUSE
    if "5.4.1" in codes:
        # Microsoft 365 says this of an address that is not in the tenant's directory.
        return BounceDiagnosis.NO_MAILBOX if _Signal.REJECTED in signals else BounceDiagnosis.OTHER_CAUSE
    if _Signal.DENIED in signals:
        return BounceDiagnosis.OTHER_CAUSE
    # Japan's mobile carriers say "user unknown" after the data when a live mailbox filters out the sender.
    if _Signal.NO_MAILBOX in signals or (_Signal.USER_UNKNOWN in signals and _Signal.AFTER_DATA not in signals):
        return BounceDiagnosis.NO_DOMAIN if _Signal.NO_DOMAIN in signals else BounceDiagnosis.NO_MAILBOX
    if _Signal.NO_DOMAIN in signals or "5.1.2" in codes:
        return BounceDiagnosis.NO_DOMAIN
    if "5.2.1" in codes:
        return BounceDiagnosis.NO_MAILBOX if _Signal.DISABLED in signals else BounceDiagnosis.OTHER_CAUSE
    if _STORAGE_EXCEEDED in codes:
        return BounceDiagnosis.OTHER_CAUSE
    return BounceDiagnosis.NO_MAILBOX if codes & _NO_MAILBOX_STATUSES else BounceDiagnosis.UNCLEAR


def names_another_cause(text: str) -> bool:
    """Returns whether the reply points to something other than a dead address."""
    return classify_bounce("", text) is BounceDiagnosis.OTHER_CAUSE


def names_a_full_mailbox(text: str) -> bool:
    _, signals = _codes_and_signals(text)
    return _Signal.FULL in signals


def names_an_opt_out(text: str) -> bool:
    """Returns whether the reply says that the person has unsubscribed or complained."""
    return bool(_any_of(_OPTED_OUT).search(f" {_words(text[:MAX_TEXT_LENGTH].lower())}"))


def has_status_code(text: str) -> bool:
    codes, _ = _codes_and_signals(text)
    return bool(codes)


def summarize_bounce(text: str) -> str:
    """Returns the codes and a fixed phrase for each signal. That classifies as `text` does, without quoting it."""
    codes, signals = _codes_and_signals(text)
    # A server may list any number of codes, so those that decide the classification are kept first.
    deciding = {*_NO_MAILBOX_STATUSES, "5.1.2", "5.2.1", "5.4.1", _STORAGE_EXCEEDED}
    ranked = sorted(codes, key=lambda code: (not _OTHER_CODE.fullmatch(code), code not in deciding, code))
    kept = sorted(ranked[:_CODES_IN_SUMMARY], key=lambda code: ("." in code, code))
    return " ".join([*kept, ", ".join(signal for signal in _Signal if signal in signals)]).strip()


def bounce_evidence(reply: str, *, private: bool, subject: str) -> str:
    """Returns the part of a reply that is stored. It gets the same diagnosis as the whole, so it can be rechecked."""
    # A reply may quote the subject or the body, and scrubbing may cut off the words that decided.
    if private or classify_bounce("", scrubbed := scrub(reply, subject=subject)) is not classify_bounce("", reply):
        return summarize_bounce(reply)
    return scrubbed


def _codes_and_signals(text: str) -> tuple[set[str], set[_Signal]]:
    reply = _RESEND_ADVICE.sub("", text[:MAX_TEXT_LENGTH].lower().replace("'", "").replace("\u2019", ""))
    reply = _LINK.sub(" ", reply)
    words = f" {_words(reply)}"
    signals = {signal for signal, phrases in _PHRASES.items() if phrases.search(words)}
    signals |= {signal for signal, phrases in _OTHER_PHRASES.items() if phrases.search(reply)}
    if _UNKNOWN_WITHOUT_ADDRESS.search(reply):
        signals.add(_Signal.AFTER_DATA)
    return {*_STATUS.findall(reply), *_REPLY_CODE.findall(reply)}, signals


def _words(reply: str) -> str:
    """Drops codes, which long replies repeat in mid-sentence. Names become "x", as full@example.com is no signal."""
    tokens = _TOKEN.findall(reply)
    return " ".join(
        word for token in tokens for word in (["x"] if _ADDRESS_OR_HOST.search(token) else _WORD.findall(token))
    )
