"""Reads the fields of a delivery status notification (RFC 3464), also where a server takes liberties with them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from postroom.addresses import address_key
from postroom_core.mime.bounces import BounceDiagnosis, classify_bounce, has_status_code, names_a_full_mailbox
from postroom_core.mime.reports.fields import field_address, read_fields
from postroom_core.mime.reports.model import MAX_RECIPIENTS, MailKind, ReportedRecipient
from postroom_core.mime.reports.notices import Notice
from postroom_core.mime.reports.replies import find_status, is_unclear, reported

_Group = dict[str, str]

_ORIGINAL, _FINAL = "original-recipient", "final-recipient"
_KEYS = {_ORIGINAL, _FINAL, "action", "status", "diagnostic-code"}
_ACTIONS = {
    MailKind.BOUNCE: ("fail", "expired", "undeliver"),
    MailKind.DELAY: ("delay", "defer"),
    MailKind.DELIVERY: ("delivered", "relayed", "expanded", "success"),
}
_INDENTED_FIELD = re.compile(rf"^[ \t]{{1,20}}(?=(?:{'|'.join(_KEYS)}|[a-z-]{{1,20}}-(?:mta|date)):)", re.I | re.M)
_DIAGNOSTIC_TYPE = re.compile(r"^[A-Za-z][\w-]{0,40} ?; ?")
# A longer notice may be a page of advice that lists every possible cause.
_SHORT_NOTICE = 300
_XTEXT = re.compile(r"\+(2B|3D)")


def read_delivery_status(text: str, notice: Notice, otherwise: MailKind) -> list[ReportedRecipient]:
    """`otherwise` is the action of a recipient who has none."""
    groups = list(islice(_groups(text), MAX_RECIPIENTS))
    addresses = [_addresses(group) for group in groups]
    if len(groups) == 1 and not addresses[0] and (named := notice.recipients()):
        addresses = [named[:1]]
    passages = notice.passages([one for one in addresses if one])
    return [
        _recipient(group, one, passages[one[0]], otherwise, notice.senders)
        for group, one in zip(groups, addresses, strict=True)
        if one
    ]


def _groups(text: str) -> Iterator[_Group]:
    """The blank line between two recipients may be missing, and there may be others between one's fields."""
    group: _Group = {}
    for block in re.split(r"\n[ \t]*+\n", _INDENTED_FIELD.sub("", text)):
        for number, (key, value) in enumerate(one for one in read_fields(block) if one[0] in _KEYS):
            opens_another = key in (_ORIGINAL, _FINAL) and (number == 0 or next(iter(group), "") == _FINAL)
            if key in group or (opens_another and _is_complete(group)):
                if _is_complete(group):
                    yield group
                group = {}
            group[key] = value
    if _is_complete(group):
        yield group


def _is_complete(group: _Group) -> bool:
    return bool(group.keys() & {_ORIGINAL, _FINAL} and group.keys() - {_ORIGINAL, _FINAL})


def _addresses(group: _Group) -> list[str]:
    """Returns the address that the mail was sent to, and then the one that it was forwarded to, if any."""
    original, final = (field_address(group.get(key, "")) for key in (_ORIGINAL, _FINAL))
    # Some servers leave Original-Recipient encoded as it was in the RCPT command.
    if original and final and address_key(_XTEXT.sub(_unescape, original)) == address_key(final):
        return [final]
    return [address for address in (original, final) if address]


def _unescape(found: re.Match[str]) -> str:
    return chr(int(found[1], 16))


def _recipient(
    group: _Group, addresses: list[str], passage: str, otherwise: MailKind, senders: list[str]
) -> ReportedRecipient:
    status = find_status(stated := group.get("status", ""))
    written = group.get("action", "").lower()
    action = next((kind for kind, words in _ACTIONS.items() if written.startswith(words)), otherwise)
    if status.startswith("2") and not written:
        action = MailKind.DELIVERY
    words = diagnostic = _DIAGNOSTIC_TYPE.sub("", group.get("diagnostic-code", ""))
    if not words:
        words = f"{stated} {passage}"
    elif _adds_a_cause(passage, status, words):
        words = f"{words} {passage}"
    recipient = reported(action, addresses[0], addresses[-1], words, status=status, context=passage, senders=senders)
    return replace(recipient, is_diagnostic_code=words == diagnostic)


def _adds_a_cause(passage: str, status: str, reply: str) -> bool:
    """A notice is mostly stock phrases, so it counts only if the server's reply says nothing.

    A full mailbox is the exception, because it proves that the address exists.
    """
    if len(passage) < _SHORT_NOTICE and names_a_full_mailbox(passage):
        return classify_bounce(status, reply) is not BounceDiagnosis.OTHER_CAUSE
    return not has_status_code(reply) and is_unclear(f"{status} {reply}") and not is_unclear(passage)
