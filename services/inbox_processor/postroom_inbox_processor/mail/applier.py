"""Acts on a received mail that has been read, in the transaction that marks its inbox entry as processed."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import delete, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.inbound import InboundStatus
from postroom_core.email.events import Bounce
from postroom_core.email.tokens import Purpose, Token
from postroom_core.events.status import StatusEvents
from postroom_core.inbound.received_events import announce_routed
from postroom_core.inbound.recipients import KnownRecipients, known_recipients
from postroom_core.inbound.security_replies import protect_if_security
from postroom_core.inbound.statuses import InboundReason
from postroom_core.mime.heading import HEADING_JSON
from postroom_core.runtime.keyring import KeyRing
from postroom_core.storage.tables import HEADINGS
from postroom_core.suppressions.store import hard_bounce_lifted_since
from postroom_inbox_processor.entry import Entry
from postroom_inbox_processor.mail.checks import SenderCheck
from postroom_inbox_processor.mail.reading import Reading
from postroom_inbox_processor.mail.reports import is_about_delivery, match_report
from postroom_inbox_processor.mail.routing import decide, find_tie
from postroom_inbox_processor.mail.ties import find_by_token
from postroom_inbox_processor.matcher import Evidence, Match, load_messages
from postroom_schema.tables.inbound import inbound_content, inbound_message

# Bounces come within a week, and complaints may take longer. The limit makes a leaked token useless in the end.
REPORT_WITHIN = timedelta(days=30)
MESSAGE_DELETED = "about a message that has been deleted"


class MailApplier:
    def __init__(self, keyring: KeyRing, status_events: StatusEvents) -> None:
        self._keyring = keyring
        self._status_events = status_events
        self._recipients = known_recipients(keyring)

    async def apply(self, connection: AsyncConnection, entry: Entry, reading: Reading) -> list[Match]:
        """Returns what a verified report says. A mail is judged again unless it has been routed or decided by hand."""
        own_row = select(inbound_message).filter_by(id=entry.id).with_for_update()
        row = (await connection.execute(own_row)).first()
        if row is None or row.status == InboundStatus.ROUTED or row.reason == InboundReason.OPERATOR:
            entry.has_result = False
            return []
        known = await self._recipients.current(connection)
        token = _address_token(reading, known)
        if is_about_delivery(reading.report) and (proof := _bounce_token(token, reading, known)):
            matches = await self._match_report(connection, entry, reading, proof)
            if matches is not None:
                # A report often returns the whole mail, which may hold a password reset.
                await connection.execute(delete(inbound_message).filter_by(id=entry.id))
                return matches
            token = proof
        await self._route(connection, entry, reading, token, known)
        return []

    async def _match_report(
        self, connection: AsyncConnection, entry: Entry, reading: Reading, token: Token
    ) -> list[Match] | None:
        """Returns None if the token does not count."""
        sent = await find_by_token(connection, token, None)
        if sent is None:
            entry.left_out[MESSAGE_DELETED] += 1
            return []
        message = (await load_messages(connection, self._keyring, [sent.id])).get(sent.id)
        if message is None or entry.received_at - sent.attempted_at > REPORT_WITHIN:
            return None
        # Its events count against the provider that sent the mail, and not against the way by which the report came.
        entry.provider = sent.provider
        matches = match_report(entry, reading.report, token, message)
        return [await _unless_lifted(connection, match, sent.attempted_at) for match in matches] or None

    async def _route(
        self, connection: AsyncConnection, entry: Entry, reading: Reading, token: Token | None, known: KnownRecipients
    ) -> None:
        heading, recipient = reading.heading, reading.envelope.recipient
        route = next(filter(None, map(known.route, [recipient] if recipient else reading.addressed_to)), None)
        tie = await find_tie(connection, reading, token, route)
        status, reason = decide(reading, tie)
        owner, answered = tie.answered or tie.route, tie.answered
        values = {
            "status": status,
            "reason": reason,
            "decided_at": None if status is InboundStatus.UNMATCHED else func.now(),
            "kind": reading.report.kind,
            "sender": heading.sender and heading.sender.address,
            "sender_key": reading.sender_key,
            "sender_verified": reading.sender_check is SenderCheck.VERIFIED and heading.has_one_sender,
            "matched_by": tie.matched_by,
            "route": tie.route and tie.route.name,
            "route_producer": tie.route and tie.route.producer,
            "tenant": tie.tenant,
            "producer": owner and owner.producer,
            "message_id": answered and answered.id,
            "linked_table": answered and answered.linked_table,
            "linked_id": answered and answered.linked_id,
        }
        await connection.execute(update(inbound_message).filter_by(id=entry.id).values(values))
        sealed = HEADINGS.seal(self._keyring, HEADING_JSON.dump_json(heading), id=entry.id)
        await connection.execute(update(inbound_content).filter_by(id=entry.id).values(sealed_heading=sealed))
        await protect_if_security(connection, entry.id, answered.id if answered else None, reading.quoted_ids)
        if status is InboundStatus.ROUTED:
            await announce_routed(connection, self._status_events, entry.id)
        entry.applied += 1
        entry.decision = (status, reason)


async def _unless_lifted(connection: AsyncConnection, match: Match, sent_at: datetime) -> Match:
    """A bounce can be days late, and must not undo a lift. If the address is still dead, its next mail bounces."""
    if not (match.recipient and match.evidence.suppresses and match.report.bounce is Bounce.HARD):
        return match
    is_lifted = await hard_bounce_lifted_since(connection, match.recipient.key, sent_at)
    return replace(match, evidence=Evidence.OUTDATED) if is_lifted else match


def _first(tokens: Iterable[Token | None]) -> Token | None:
    return next(filter(None, tokens), None)


def _address_token(reading: Reading, known: KnownRecipients) -> Token | None:
    """A token proves itself, so it may come from a header if forwarding has replaced the envelope's recipient."""
    recipient = reading.envelope.recipient
    addresses = [recipient] if recipient and known.includes(recipient) else reading.addressed_to
    return _first(map(known.tokens.read_address, addresses))


def _bounce_token(of_address: Token | None, reading: Reading, known: KnownRecipients) -> Token | None:
    if of_address and of_address.purpose is Purpose.BOUNCE:
        return of_address
    return _first(known.tokens.read(Purpose.BOUNCE, text) for text in reading.report.quoted_tokens)
