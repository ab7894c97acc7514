"""Handles a mail that a provider can take for only some of its recipients."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from postroom.addresses import Mailbox, address_key
from postroom_core.delivery.outcome import Cause, Outcome, Verdict
from postroom_core.mime.mail import Mail

_NEEDS_SMTPUTF8 = Outcome(
    Verdict.PERMANENT,
    "smtputf8_unsupported",
    "an address that is not ASCII before the @ needs SMTPUTF8, which this provider does not offer",
    cause=Cause.DELIVERY,
)
_FINAL = (Verdict.BAD_RECIPIENT, Verdict.PERMANENT)


def nobody_accepted(refusals: Mapping[str, Outcome]) -> Outcome:
    """Returns the outcome of a mail whose recipients were each refused separately."""
    deferred = [one for one in refusals.values() if one.verdict not in _FINAL]
    verdict = Verdict.TRANSIENT if deferred else Verdict.BAD_RECIPIENT
    first = next(iter(deferred or refusals.values()))
    return Outcome(verdict, first.code, first.detail, recipients=refusals, cause=first.cause)


def with_refusals(outcome: Outcome, refusals: Mapping[str, Outcome]) -> Outcome:
    """Adds refused recipients to the outcome for the others, unless the whole attempt failed."""
    if refusals and (outcome.verdict is Verdict.ACCEPTED or outcome.recipients):
        return replace(outcome, recipients={**refusals, **outcome.recipients})
    return outcome


def addresses_named_in(text: str, addresses: Iterable[str]) -> list[str]:
    """Matches whole addresses only, so `joann@example.com` does not name `ann@example.com`."""
    return [
        address
        for address in addresses
        if re.search(rf"(?<![^\s<,:;(\[])['\"]?{re.escape(address)}(?![\w-]|\.\w)", text, re.IGNORECASE)
    ]


def is_international(mail: Mail) -> bool:
    shown = (mail.sender, *mail.to, *mail.cc, *mail.reply_to)
    return not all(map(str.isascii, [*mail.recipients, *(mailbox.address for mailbox in shown)]))


async def send_to_ascii_addresses(mail: Mail, send: Callable[[Mail], Awaitable[Outcome]]) -> Outcome:
    """An address that needs SMTPUTF8 fails alone, and is left out of the headers that the other recipients get."""
    if not is_international(mail):
        return await send(mail)
    if not all(mailbox.address.isascii() for mailbox in (mail.sender, *mail.reply_to)):
        return _NEEDS_SMTPUTF8
    refusals = {address: _NEEDS_SMTPUTF8 for address in mail.recipients if not address.isascii()}
    others = tuple(filter(str.isascii, mail.recipients))
    if not others:
        return nobody_accepted(refusals)
    to, cc = (tuple(mailbox for mailbox in shown if mailbox.address.isascii()) for shown in (mail.to, mail.cc))
    return with_refusals(await send(replace(mail, recipients=others, to=to, cc=cc)), refusals)


def only_remaining_recipients(mail: Mail) -> Mail:
    """Leaves exactly `mail.recipients` in To, Cc and Bcc, each once. An API without an envelope mails all of those."""
    remaining = {address_key(address): address for address in mail.recipients}

    def take(mailboxes: Sequence[Mailbox]) -> tuple[Mailbox, ...]:
        return tuple(mailbox for mailbox in mailboxes if remaining.pop(address_key(mailbox.address), None))

    to, cc = take(mail.to), take(mail.cc)
    return replace(mail, to=to, cc=cc, bcc=tuple(map(Mailbox, remaining.values())))
