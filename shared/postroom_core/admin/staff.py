"""Operations on the roles and the console sessions of staff."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlalchemy import delete, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.errors import NotFoundError
from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, Permission
from postroom_core.access.staff.roles import load_roles
from postroom_core.admin.operation import reads, requires
from postroom_core.runtime.resources import Runtime
from postroom_schema.tables.access import console_token

_token = console_token.c
_LIVE = _token.staff.is_not(None) & (_token.expires_at > func.now())


class StaffSession(BaseModel, frozen=True):
    name: str
    subject: str = Field(description="The identity provider's `sub`.")
    groups: list[str] = Field(description="Those of the person's groups that have a role.")
    expires_at: datetime


async def _load_sessions(connection: AsyncConnection) -> list[StaffSession]:
    with_role = {role.group for role in await load_roles(connection)}
    live = select(_token.staff, _token.expires_at).where(_LIVE).order_by(_token.expires_at.desc())
    return [
        StaffSession(**staff | {"groups": sorted(with_role.intersection(staff["groups"]))}, expires_at=expires_at)
        for staff, expires_at in await connection.execute(live)
    ]


list_roles = reads(load_roles, Permission.ADMIN, to="list the console's roles")
list_sessions = reads(_load_sessions, Permission.ADMIN, to="list who is signed in")


@requires(Permission.ADMIN, to="sign a person out")
async def sign_out(runtime: Runtime, caller: Caller, person: str) -> int:
    """`person` is a name or a subject. Returns how many sessions ended."""
    named = (_token.staff["subject"].astext == person) | (_token.staff["name"].astext == person)
    async with runtime.database.transaction() as connection:
        ended = (await connection.scalars(delete(console_token).where(_LIVE, named).returning(_token.staff))).all()
        if not ended:
            raise NotFoundError("nobody with that name or subject is signed in")
        for subject, name in {staff["subject"]: staff["name"] for staff in ended}.items():
            await audit(connection, caller.actor, "console.end_sessions", subject, {"name": name})
    return len(ended)
