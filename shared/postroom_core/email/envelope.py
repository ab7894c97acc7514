"""Who a command is from and who gets it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from postroom.commands import MAX_RECIPIENTS, Email, NamedAddress
from postroom.results import Reason
from postroom_core.runtime.addresses import AddressError, Mailbox, address_key, parse_mailbox

RECIPIENT_FIELDS = ("to", "cc", "bcc", "envelope")


class Recipient(NamedTuple):
    kind: str
    address: str
    key: str
    field: str
    """Where the command named it."""


@dataclass(slots=True)
class Addressing:
    sender: Mailbox | None = None
    reply_to: tuple[Mailbox, ...] = ()
    shown: dict[str, list[Mailbox]] = field(default_factory=lambda: {"to": [], "cc": [], "bcc": []})
    recipients: list[Recipient] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)

    def parse(self, name: str, given: object) -> Iterator[tuple[str, Mailbox]]:
        listed = (
            [(f"{name}[{at}]", one) for at, one in enumerate(given)] if isinstance(given, list) else [(name, given)]
        )
        for path, one in listed:
            if isinstance(one, str | NamedAddress):
                try:
                    yield path, parse_mailbox(one)
                except AddressError as error:
                    self.reasons.append(Reason(code="invalid_address", field=path, message=str(error)))


def read_addressing(email: Email) -> Addressing:
    """Someone named twice gets the mail once, and stays in the first of To, Cc and Bcc that names them."""
    found = Addressing()
    named: dict[str, Recipient] = {}
    for kind, shown in found.shown.items():
        for path, mailbox in found.parse(kind, getattr(email, kind)):
            if (key := address_key(mailbox.address)) not in named:
                named[key] = Recipient(kind, mailbox.address, key, path)
                shown.append(mailbox)
    if email.envelope:
        named = _enveloped(found, named, email)
    found.recipients = list(named.values())
    if not named and not found.reasons:
        found.reasons.append(Reason(code="no_recipient", field="to", message="needs at least one address"))
    elif len(named) > MAX_RECIPIENTS:
        message = f"to, cc and bcc together may hold at most {MAX_RECIPIENTS} addresses"
        found.reasons.append(Reason(code="too_many_recipients", field="to", message=message))
    if email.from_ is not None:
        found.sender = next((mailbox for _, mailbox in found.parse("from", email.from_)), None)
    if email.reply_to:
        found.reply_to = tuple(mailbox for _, mailbox in found.parse("reply_to", email.reply_to))
    return found


def _enveloped(found: Addressing, named: Mapping[str, Recipient], email: Email) -> dict[str, Recipient]:
    enveloped: dict[str, Recipient] = {}
    for path, mailbox in found.parse("envelope", email.envelope):
        key = address_key(mailbox.address)
        if key not in named and key not in enveloped:
            found.shown["bcc"].append(mailbox)
        enveloped.setdefault(key, named.get(key) or Recipient("bcc", mailbox.address, key, path))
    return enveloped


def readable_address_keys(fields: Mapping[str, Any]) -> list[str]:
    """The recipients that can be made out in a command, however wrong the rest of it is."""
    keys = (key for name in RECIPIENT_FIELDS for key in address_keys_in(fields.get(name), "address", MAX_RECIPIENTS))
    return sorted(set(keys))


def address_keys_in(given: object, member: str, most: int) -> Iterator[str]:
    """`given` may be an address, an object that has one as `member`, a list of those, or anything else."""
    for one in given[:most] if isinstance(given, list) else [given]:
        if isinstance(address := one.get(member) if isinstance(one, dict) else one, str):
            with suppress(AddressError):
                yield address_key(parse_mailbox(address).address)
