"""Finds the message and the recipient that a report is about, among the mail that its provider was given."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.addresses import AddressError, address_key, parse_mailbox
from postroom.enums import Category
from postroom_core.accounts.account import EMAIL
from postroom_core.email.subjects import SUBJECT_COLUMNS, open_subject
from postroom_core.inbound.parser import Report
from postroom_core.runtime.keyring import KeyRing
from postroom_core.storage.bulk_insert import as_arrays
from postroom_inbox_processor.entry import Entry

UNKNOWN_MESSAGE = "about no message sent through this provider"
NOT_A_RECIPIENT = "about an address that was not a recipient"
OF_SEVERAL_TENANTS = "naming no message, about an address that several tenants mail"
NOT_YET_RECORDED = "waiting for a send to be recorded"

_BETWEEN_WORDS = re.compile(r'[\s<>()\[\],;:"]+')


@dataclass(frozen=True, slots=True)
class Recipient:
    key: str
    kind: str | None = None
    position: int | None = None


@dataclass(frozen=True, slots=True)
class SentMessage:
    id: int
    tenant: str
    category: Category
    classified: bool
    subject: str | None
    """None if it is private."""
    recipients: Sequence[Recipient]


class Evidence(Enum):
    """How surely a report is about the recipient's own mailbox, which decides whether and how long it suppresses."""

    DIRECT = auto()
    FORWARDED = auto()
    """It is about an address that the recipient's forwards to."""
    UNPROVEN = auto()
    """Another recipient of the mail could have written it."""
    OUTDATED = auto()
    """An operator has lifted the address's hard bounce since the mail was sent."""

    @property
    def suppresses(self) -> bool:
        return self in (Evidence.DIRECT, Evidence.FORWARDED)


@dataclass(frozen=True, slots=True)
class Match:
    entry: Entry
    report: Report
    message: SentMessage | None
    """None when the provider named only an address."""
    recipient: Recipient | None
    """None when it could be any of several."""
    tenant: str | None
    """None when it could be about the mail of several."""
    evidence: Evidence = Evidence.DIRECT


_OLDEST_RUNNING = text(f"""
    SELECT provider, min(started_at) AS started
    FROM delivery JOIN delivery_attempt ON delivery_id = id AND number = attempt
    WHERE state = 'SENDING' AND channel || '' = '{EMAIL}' GROUP BY provider
""")
_ATTEMPTS = text("""
    SELECT provider, delivery_id, provider_message_id FROM delivery_attempt
    WHERE delivery_id = ANY (:message_ids)
    UNION ALL
    SELECT provider, delivery_id, provider_message_id FROM delivery_attempt
    WHERE provider_message_id = ANY (:provider_ids)
""")
# A recipient who was suppressed was never sent the mail.
_WAS_SENT = "status IS DISTINCT FROM 'SUPPRESSED'"
_MESSAGES = text(f"""
    SELECT id, tenant, category, {SUBJECT_COLUMNS}, address_key, kind, position
    FROM email_message JOIN email_recipient ON message_id = id
    WHERE id = ANY (:ids) AND message_id = ANY (:ids) AND {_WAS_SENT}
""")
_SENT_FOR = f"""
    SELECT message.tenant FROM email_recipient JOIN delivery_attempt AS attempt ON delivery_id = message_id
    JOIN email_message AS message ON message.id = message_id
    WHERE address_key = named.key AND attempt.provider = named.provider AND {_WAS_SENT}
"""
_TENANTS_SENT_FOR = text(f"""
    SELECT provider, key, CASE WHEN NOT EXISTS ({_SENT_FOR} AND message.tenant <> one.tenant) THEN one.tenant END
    FROM unnest(CAST(:providers AS text[]), CAST(:keys AS text[])) AS named (provider, key),
         LATERAL ({_SENT_FOR} LIMIT 1) AS one
""")


def address_key_or_empty(mailbox: str) -> str:
    try:
        return address_key(parse_mailbox(mailbox).address)
    except AddressError:
        return ""


def possible_recipients(message: SentMessage, report: Report) -> list[Recipient]:
    """Returns the recipients whom the report may be about."""
    keys = {address_key_or_empty(address) for address in report.addresses}
    to_header = {one.key for one in message.recipients if one.kind == "to"}
    repeats_to_header = report.addresses_may_be_to_header and keys == to_header
    candidates = [one for one in message.recipients if one.key in keys or not keys or repeats_to_header]
    if report.bounce and len(candidates) > 1:
        # The receiving server usually says whom it refused.
        words = {word.rstrip(".") for word in _BETWEEN_WORDS.split(report.detail.lower())}
        return [one for one in candidates if one.key in words] or candidates
    return candidates


async def load_messages(connection: AsyncConnection, keyring: KeyRing, ids: Collection[int]) -> dict[int, SentMessage]:
    rows, recipients = {}, defaultdict(list)
    for row in await connection.execute(_MESSAGES, {"ids": list(ids)}):
        rows[row.id] = row
        recipients[row.id].append(Recipient(row.address_key, row.kind, row.position))
    return {
        id: SentMessage(
            id, row.tenant, Category(row.category), row.classified, open_subject(keyring, row), recipients[id]
        )
        for id, row in rows.items()
    }


async def match_reports(
    connection: AsyncConnection, keyring: KeyRing, reports: Sequence[tuple[Entry, Report]]
) -> list[Match]:
    """A report that matches nothing is counted in its entry's `left_out`."""
    if not reports:
        return []
    running = {}
    if any(report.provider_message_id and not report.message_id for _, report in reports):
        # Running sends are read first, so that a send that is recorded between the two queries is seen by one.
        running = {row.provider: row.started for row in await connection.execute(_OLDEST_RUNNING)}
    message_ids = {int(report.message_id) for _, report in reports if re.fullmatch(r"[0-9]{1,18}", report.message_id)}
    # Some providers use the Message-ID as their id, and give it sometimes with angle brackets and sometimes without.
    provider_ids = {report.provider_message_id for _, report in reports if report.provider_message_id}
    values = {"message_ids": list(message_ids), "provider_ids": [*provider_ids, *(f"<{id}>" for id in provider_ids)]}
    by_message_id, by_provider_id = {}, {}
    for provider, id, provider_message_id in await connection.execute(_ATTEMPTS, values):
        by_message_id[provider, str(id)] = id
        if provider_message_id:
            by_provider_id[provider, provider_message_id.strip("<>")] = id
    messages = await load_messages(connection, keyring, set(by_message_id.values()))

    matches, without_ids = [], []
    for entry, report in reports:
        id = by_message_id.get((entry.provider, report.message_id))
        id = id or by_provider_id.get((entry.provider, report.provider_message_id), 0)
        if message := messages.get(id):
            if candidates := possible_recipients(message, report):
                recipient = candidates[0] if len(candidates) == 1 else None
                matches.append(Match(entry, report, message, recipient, message.tenant))
            else:
                entry.left_out[NOT_A_RECIPIENT] += 1
        elif not (report.message_id or report.provider_message_id) and report.suppresses and len(report.addresses) == 1:
            without_ids.append((entry, report))
        elif not report.message_id and entry.provider in running and running[entry.provider] <= entry.received_at:
            entry.left_out[NOT_YET_RECORDED] += 1
        else:
            entry.left_out[UNKNOWN_MESSAGE] += 1
    return matches + await _match_by_address(connection, without_ids)


async def tenants_sent_for(
    connection: AsyncConnection, named: Collection[tuple[str | None, str]]
) -> dict[tuple[str | None, str], str | None]:
    """Maps a provider and an address that it has had mail for to that mail's tenant, or to None if it has several."""
    if not named:
        return {}
    rows = await connection.execute(_TENANTS_SENT_FOR, as_arrays(("providers", "keys"), list(named)))
    return {(provider, key): tenant for provider, key, tenant in rows}


async def _match_by_address(connection: AsyncConnection, reports: Sequence[tuple[Entry, Report]]) -> list[Match]:
    """Late bounces and some opt-outs name no message. They count if this provider has had mail for the address."""
    named = [(entry.provider, address_key_or_empty(report.addresses[0])) for entry, report in reports]
    tenants = await tenants_sent_for(connection, set(named))
    matches = []
    for (entry, report), (provider, key) in zip(reports, named, strict=True):
        if (provider, key) not in tenants:
            entry.left_out[NOT_A_RECIPIENT] += 1
        elif (tenant := tenants[provider, key]) or report.is_about_mailbox:
            matches.append(Match(entry, report, None, Recipient(key), tenant))
        else:
            entry.left_out[OF_SEVERAL_TENANTS] += 1
    return matches
