"""Operations that read the content of received mail, which counts as health data. Each read is audited first.

A download is a context manager, so that its bytes count against the process's limit until they have been passed on.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from postroom.inbound import InboundBody, InboundStatus
from postroom_core.access.audit import Detail
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.inbound import audit_inbound
from postroom_core.admin.operation import Reach, requires
from postroom_core.inbound.content import OpenMail, load_mail, room_for
from postroom_core.inbound.search import get_inbound
from postroom_core.mime.mail import File
from postroom_core.runtime.resources import Runtime


@asynccontextmanager
async def _open(
    runtime: Runtime, caller: Caller, id: int, action: str, detail: Detail | None = None
) -> AsyncIterator[OpenMail]:
    """An admin reads all that it sees. A `send` key reads only its producer's ROUTED mail, even if it sees more."""
    readable = replace(caller.visibility, producer=None if caller.may(Permission.ADMIN) else caller.name)
    # A tenant's admin can make any number of keys, so readers are told apart by their tenants.
    reader = ("received mail", caller.bound_to or caller.name)
    async with runtime.database.autocommit() as connection:
        mail = await get_inbound(connection, caller.visibility, id)
    if not (mail.status is InboundStatus.ROUTED and caller.name in mail.readers):
        caller.require(Permission.ADMIN, to="read mail that was not routed to its producer")
    async with room_for(reader, mail):
        async with runtime.database.transaction() as connection:
            # The mail may have been withdrawn during the wait for room.
            opened = await load_mail(connection, runtime.keyring, reader, await get_inbound(connection, readable, id))
            await audit_inbound(connection, caller, action, opened.mail, detail)
        yield opened


@requires(Permission.ADMIN, Permission.SEND, to="read received mail", reach=Reach.TENANTS)
async def read_body(runtime: Runtime, caller: Caller, id: int, *, with_images: bool = False) -> InboundBody:
    async with _open(runtime, caller, id, "inbound.read_body") as opened:
        body = await opened.body()
        return await opened.with_images(body) if with_images else body


@requires(Permission.ADMIN, Permission.SEND, to="read received mail", reach=Reach.TENANTS)
@asynccontextmanager
async def open_attachment(runtime: Runtime, caller: Caller, id: int, position: int) -> AsyncIterator[File]:
    async with _open(runtime, caller, id, "inbound.read_attachment", {"position": position}) as opened:
        yield await opened.attachment(position)


@requires(Permission.ADMIN, Permission.SEND, to="read received mail", reach=Reach.TENANTS)
@asynccontextmanager
async def open_raw(runtime: Runtime, caller: Caller, id: int) -> AsyncIterator[File]:
    """Yields the bytes as they arrived, also of a mail that cannot be parsed."""
    async with _open(runtime, caller, id, "inbound.read_raw") as opened:
        yield File(f"received-{id}.eml", "message/rfc822", opened.raw)
