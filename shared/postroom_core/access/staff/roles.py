"""The `console_roles` section, which says what the members of each group may do, and in which tenants."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, Field
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.access.callers import STAFF_PRODUCER, Caller, Permission, with_implied
from postroom_core.access.producers import MAX_LISTED
from postroom_core.access.staff.member import MAX_NAME_LENGTH, StaffMember
from postroom_core.config.sections import Change, ConfigModel, Remove, Section, Slug, settings_json
from postroom_core.tenants.scope import Tenants
from postroom_schema.tables.access import console_role

# Each of these includes those after it.
LEVELS = (Permission.ADMIN, Permission.MANAGE, Permission.SUPPORT, Permission.VIEW)


def _check_group(text: str) -> str:
    if not text.isprintable() or text != text.strip():
        raise ValueError("must be a group's name or id, as the identity provider sends it")
    return text


class ConsoleRole(ConfigModel):
    group: Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH), AfterValidator(_check_group)]
    permissions: tuple[Literal["view", "support", "manage", "admin"], ...] = Field(min_length=1, max_length=len(LEVELS))
    tenants: Annotated[tuple[Slug, ...], Field(min_length=1, max_length=MAX_LISTED)] | None = Field(
        None, description="The only tenants in which it applies. Without it, the role applies to all."
    )

    @property
    def name(self) -> str:
        return self.group

    def gives(self, permission: Permission) -> bool:
        return permission in with_implied(map(Permission, self.permissions))

    def describe(self) -> str:
        return f"{', '.join(self.permissions)} in {', '.join(self.tenants or ['every tenant'])}"


def callers_of(member: StaffMember, roles: Sequence[ConsoleRole]) -> list[Caller]:
    """Returns a caller for each level that the roles give, bound to the tenants in which they give it. Widest first.

    One caller with all the permissions and all the tenants would turn "view everywhere, manage in A" into "manage
    everywhere". A level is left out if a higher one applies in the same tenants.
    """
    by_tenants: dict[Tenants, Caller] = {}
    for level in LEVELS:
        if given := [role.tenants for role in roles if role.gives(level)]:
            tenants = None if None in given else frozenset(name for names in given for name in names or ())
            caller = Caller(STAFF_PRODUCER, member.actor, with_implied([level]), bound_to=tenants)
            by_tenants.setdefault(tenants, caller)
    return list(reversed(by_tenants.values()))


def level_of(caller: Caller) -> Permission:
    return next(filter(caller.may, LEVELS))


async def load_roles(connection: AsyncConnection, groups: Iterable[str] | None = None) -> list[ConsoleRole]:
    query = select(console_role).order_by(console_role.c.name)
    rows = await connection.execute(query if groups is None else query.where(console_role.c.name.in_(groups)))
    return [ConsoleRole.model_validate(row.settings | {"group": row.name}) for row in rows]


_ROLES = Section[ConsoleRole](
    "console_role",
    console_role,
    row=lambda role: {"name": role.group, "settings": settings_json(role, "group")},
    if_absent=Remove("its members lose these rights at once"),
    describe_new=ConsoleRole.describe,
    describe_change=lambda before, after: f"{after.describe()}, instead of {before.describe()}",
)


async def apply_roles(
    connection: AsyncConnection, before: Sequence[ConsoleRole], after: Sequence[ConsoleRole]
) -> list[Change]:
    return await _ROLES.apply(connection, before, after)
