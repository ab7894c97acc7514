"""Routes that find received mail, read it, and route or reject it."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Response
from pydantic import Field, StrictBool

from postroom.inbound import InboundBody, InboundMessage, InboundStatus
from postroom_api.dependencies import Authenticated, needs
from postroom_api.downloads import BYTES, download
from postroom_api.parameters import Address, Id, Page, PageQuery, StrictModel, Text, Time
from postroom_core.admin import inbound, inbound_content, inbound_sources
from postroom_core.admin.inbound_sources import RouteSummary, SourceSummary
from postroom_core.inbound.search import InboundFilter
from postroom_core.mime.reports.model import MailKind

router = APIRouter(prefix="/inbound", tags=["received mail"])

MessageId = Annotated[str, Field(pattern=r"^[0-9]{1,18}$")]
_FILE: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {BYTES: {}}}}}


class InboundQuery(PageQuery):
    status: InboundStatus | None = None
    kind: MailKind | None = None
    route: Text | None = None
    producer: Text | None = None
    message_id: MessageId | None = Field(None, description="The id of the sent mail that it answers.")
    linked_table: Text | None = None
    linked_id: Text | None = None
    sender: Address | None = Field(None, description="The address in From, in any letter case.")
    since: Time | None = None
    until: Time | None = None
    decided_since: Time | None = Field(None, description="Routed or rejected since then, whenever it came.")


class InboundRouting(StrictModel):
    """Without either field, the mail goes to the message or the route that it is tied to."""

    message_id: MessageId | None = Field(None, coerce_numbers_to_str=True)
    route: Text | None = None


class InboundRejection(StrictModel):
    withdraw: StrictBool = Field(False, description="Also if it is ROUTED. Its producer can then no longer read it.")


def _number(id: str | None) -> int | None:
    return None if id is None else int(id)


@router.get("", dependencies=needs(inbound.find))
async def list_inbound(request: Authenticated, query: Annotated[InboundQuery, Query()]) -> Page[InboundMessage]:
    """List received mail, newest first, without content. A `send` key finds only what was routed to its producer."""
    wanted = replace(InboundFilter(**query.filters), message_id=_number(query.message_id))
    return query.page(await request.run(inbound.find, wanted, **query.bounds))


@router.get("/sources", dependencies=needs(inbound_sources.list_sources))
async def list_inbound_sources(request: Authenticated) -> Page[SourceSummary]:
    """List the mailboxes, with their condition, and the vendors that received mail comes from."""
    return Page(items=await request.run(inbound_sources.list_sources))


@router.get("/routes", dependencies=needs(inbound_sources.list_routes))
async def list_inbound_routes(request: Authenticated) -> Page[RouteSummary]:
    """List the addresses that take new mail. The configuration file changes them."""
    return Page(items=await request.run(inbound_sources.list_routes))


@router.get("/{id}", dependencies=needs(inbound.get))
async def get_inbound(request: Authenticated, id: Id) -> InboundMessage:
    return await request.run(inbound.get, id)


@router.get("/{id}/body", dependencies=needs(inbound_content.read_body))
async def read_inbound_body(request: Authenticated, id: Id) -> InboundBody:
    """Read the text and the sanitised HTML, and list the attachments. Every read is audited."""
    return await request.run(inbound_content.read_body, id)


@router.get("/{id}/attachments/{position}", dependencies=needs(inbound_content.open_attachment), **_FILE)
async def download_inbound_attachment(
    request: Authenticated, id: Id, position: Annotated[int, Path(ge=0, le=999_999)]
) -> Response:
    """Download an attachment, which nothing has checked for malware. Every read is audited."""
    return await download(request.run(inbound_content.open_attachment, id, position))


@router.get("/{id}/raw", dependencies=needs(inbound_content.open_raw), **_FILE)
async def download_inbound_raw(request: Authenticated, id: Id) -> Response:
    """Download the mail as it arrived. Every read is audited."""
    return await download(request.run(inbound_content.open_raw, id))


@router.post("/{id}/route", dependencies=needs(inbound.route))
async def route_inbound(request: Authenticated, id: Id, body: InboundRouting | None = None) -> InboundMessage:
    """Route an UNMATCHED or REJECTED mail, and send `email.received`. Naming a message or a route needs `admin`."""
    to = body or InboundRouting.model_validate({})
    return await request.run(inbound.route, id, message_id=_number(to.message_id), route=to.route)


@router.post("/{id}/reject", dependencies=needs(inbound.reject))
async def reject_inbound(request: Authenticated, id: Id, body: InboundRejection | None = None) -> InboundMessage:
    """Reject an UNMATCHED mail. It is kept, and can still be routed."""
    return await request.run(inbound.reject, id, withdraw=bool(body and body.withdraw))
