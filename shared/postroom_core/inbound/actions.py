"""What an operator can do to a received mail. The caller has locked the mail, and audits the change."""

from dataclasses import asdict, dataclass
from typing import Self

from sqlalchemy import func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import ConflictError, NotFoundError
from postroom.inbound import InboundMessage, InboundStatus
from postroom_core.access.visibility import Visibility
from postroom_core.events.status import StatusEvents
from postroom_core.inbound.received_events import announce_routed
from postroom_core.inbound.routes import load_routes
from postroom_core.inbound.security_replies import protect_if_security
from postroom_core.inbound.statuses import InboundReason, MatchedBy
from postroom_core.tenants.directory import require_tenant
from postroom_core.tenants.scope import NO_TENANT, covers
from postroom_schema.tables.email import email_message
from postroom_schema.tables.inbound import inbound_message


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """The columns that say whose a mail is."""

    tenant: str
    producer: str | None = None
    message_id: int | None = None
    route: str | None = None
    route_producer: str | None = None
    linked_table: str | None = None
    linked_id: str | None = None

    @classmethod
    async def of_message(cls, connection: AsyncConnection, visible: Visibility, id: int) -> Self:
        message = email_message.c
        query = select(*message["tenant", "producer", "linked_table", "linked_id"]).where(message.id == id)
        query = query.where(*visible.conditions(message.tenant, message.producer))
        # The lock keeps retention from deleting the message before the mail refers to it.
        row = (await connection.execute(query.with_for_update(read=True, key_share=True))).first()
        if row is None:
            raise NotFoundError(f"there is no message {id}")
        return cls(message_id=id, **row._asdict())

    @classmethod
    async def of_route(cls, connection: AsyncConnection, visible: Visibility, name: str) -> Self:
        routes = await load_routes(connection)
        route = routes.by_name.get(name)
        if route is None or name in routes.closed or not covers(visible.tenants, route.tenant):
            raise NotFoundError("there is no route with that name")
        return cls(tenant=route.tenant, producer=route.producer, route=route.name, route_producer=route.producer)

    @classmethod
    def of_tie(cls, mail: InboundMessage) -> Self:
        """The message or the route that the inbox processor found. The message may have been deleted since."""
        if not is_tied(mail):
            raise ConflictError(f"received mail {mail.id} is tied to nothing, so name a message or a route")
        record = mail.linked_record or {}
        return cls(
            tenant=mail.tenant or NO_TENANT,
            producer=mail.producer,
            message_id=int(mail.message_id) if mail.message_id else None,
            route=mail.route,
            route_producer=mail.route_producer,
            linked_table=record.get("table"),
            linked_id=record.get("id"),
        )


def is_tied(mail: InboundMessage) -> bool:
    return bool(mail.producer or mail.route)


def require_undecided(mail: InboundMessage, wanted: InboundStatus) -> None:
    """A mail that is NEW belongs to the inbox processor."""
    if mail.status is InboundStatus.NEW:
        raise ConflictError(f"received mail {mail.id} is NEW; wait until the inbox processor has read it")
    if mail.status is wanted:
        raise ConflictError(f"received mail {mail.id} is {wanted} already")


async def _decide(
    connection: AsyncConnection, mail: InboundMessage, status: InboundStatus, reason: str | None, **columns: object
) -> None:
    change = update(inbound_message).filter_by(id=int(mail.id))
    await connection.execute(change.values(status=status, reason=reason, decided_at=func.clock_timestamp(), **columns))


async def route(connection: AsyncConnection, mail: InboundMessage, target: Target) -> None:
    require_undecided(mail, InboundStatus.ROUTED)
    if not mail.has_content:
        raise ConflictError(f"the content of received mail {mail.id} has been deleted, so there is nothing to route")
    await require_tenant(connection, target.tenant)
    await _decide(connection, mail, InboundStatus.ROUTED, None, matched_by=MatchedBy.OPERATOR, **asdict(target))
    await protect_if_security(connection, int(mail.id), target.message_id)
    await announce_routed(connection, StatusEvents(), int(mail.id))


async def reject(connection: AsyncConnection, mail: InboundMessage, *, withdraw: bool) -> None:
    """A ROUTED mail needs `withdraw`, so that nobody undoes by accident what a colleague has just done.

    A withdrawn mail loses its tie, which was wrong, and keeps its tenant.
    """
    require_undecided(mail, InboundStatus.REJECTED)
    untied = {}
    if mail.status is InboundStatus.ROUTED:
        if not withdraw:
            raise ConflictError(f"received mail {mail.id} is ROUTED; withdraw it if it went to the wrong place")
        untied = asdict(Target(tenant=mail.tenant or NO_TENANT)) | {"matched_by": None}
    await _decide(connection, mail, InboundStatus.REJECTED, InboundReason.OPERATOR, **untied)


async def mark_unreadable_if_new(connection: AsyncConnection, id: int) -> None:
    """Without its entry in the webhook inbox, nothing would ever read the mail."""
    change = update(inbound_message).filter_by(id=id, status=InboundStatus.NEW)
    await connection.execute(change.values(status=InboundStatus.UNMATCHED, reason=InboundReason.UNREADABLE))
