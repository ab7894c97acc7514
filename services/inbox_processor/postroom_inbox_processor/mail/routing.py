"""Decides whose a received mail is, and whether its application gets it or an operator must look at it first."""

from dataclasses import dataclass

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.commands import DEFAULT_TENANT
from postroom.inbound import InboundStatus
from postroom_core.email.tokens import Purpose, Token
from postroom_core.inbound.routes import InboundRoute
from postroom_core.inbound.statuses import InboundReason, MatchedBy
from postroom_core.mime.reports.model import MailKind
from postroom_core.tenants.directory import missing_tenants
from postroom_core.tenants.scope import NO_TENANT
from postroom_inbox_processor.mail.checks import SenderCheck
from postroom_inbox_processor.mail.reading import Reading
from postroom_inbox_processor.mail.reports import is_about_delivery
from postroom_inbox_processor.mail.ties import SentMail, find_by_headers, find_by_token

_REJECTING = (InboundReason.AUTO_REPLY, InboundReason.SPAM, InboundReason.UNVERIFIED_REPORT)


@dataclass(frozen=True, slots=True)
class Tie:
    answered: SentMail | None = None
    route: InboundRoute | None = None
    matched_by: MatchedBy | None = None
    doubt: InboundReason | None = None

    @property
    def tenant(self) -> str:
        owner = self.answered or self.route
        return owner.tenant if owner else NO_TENANT


async def find_tie(
    connection: AsyncConnection, reading: Reading, token: Token | None, route: InboundRoute | None
) -> Tie:
    """The tenant that it returns cannot be deleted before the transaction ends."""
    tie = await _find_tie(connection, reading, token, route)
    is_gone = tie.tenant != NO_TENANT and await missing_tenants(connection, {tie.tenant})
    return Tie(doubt=InboundReason.NO_MATCH) if is_gone else tie


async def _find_tie(
    connection: AsyncConnection, reading: Reading, token: Token | None, route: InboundRoute | None
) -> Tie:
    signed = await find_by_token(connection, token, reading.sender_key) if token else None
    if token and signed and token.purpose is Purpose.REPLY:
        return _as_reply(signed, None, MatchedBy.TOKEN)
    # A person may write to one tenant's route by replying to another tenant's mail. That other tenant must not get it.
    only_tenant = route.tenant if route and route.tenant != DEFAULT_TENANT else signed.tenant if signed else None
    threaded = await find_by_headers(connection, reading.heading, reading.sender_key, only_tenant)
    if len({(one.tenant, one.producer, one.linked_table, one.linked_id) for one in threaded}) > 1:
        return Tie(route=route, doubt=InboundReason.SEVERAL_MATCHES)
    if threaded:
        return _as_reply(threaded[0], route, MatchedBy.HEADERS)
    if route:
        return Tie(route=route, matched_by=MatchedBy.ROUTE)
    # What comes to a bounce address is shown with its message, but nobody was invited to write there.
    return Tie(signed, matched_by=MatchedBy.TOKEN if signed else None, doubt=InboundReason.NO_MATCH)


def _as_reply(answered: SentMail, route: InboundRoute | None, matched_by: MatchedBy) -> Tie:
    """A forwarded mail carries its token and its Message-ID along, so neither proves who is answering."""
    return Tie(answered, route, matched_by, None if answered.went_to_sender else InboundReason.OTHER_SENDER)


def decide(reading: Reading, tie: Tie) -> tuple[InboundStatus, InboundReason | None]:
    if (reason := _reason_to_hold(reading, tie)) is None:
        return InboundStatus.ROUTED, None
    return InboundStatus.REJECTED if reason in _REJECTING else InboundStatus.UNMATCHED, reason


def _reason_to_hold(reading: Reading, tie: Tie) -> InboundReason | None:
    if reading.spam:
        return InboundReason.SPAM
    if reading.problem:
        return reading.problem
    if is_about_delivery(reading.report):
        return InboundReason.UNVERIFIED_REPORT
    if reading.report.kind is not MailKind.MAIL:
        return InboundReason.AUTO_REPLY
    if tie.doubt:
        return tie.doubt
    if reading.sender_check is SenderCheck.FAILED or not reading.heading.has_one_sender:
        return InboundReason.FAILED_CHECKS
    if tie.answered and tie.answered.is_security and tie.route and tie.route.producer != tie.answered.producer:
        # It was written to the route, whose producer must not get a reset link that still works.
        return InboundReason.ANSWERS_SECURITY
    return None
