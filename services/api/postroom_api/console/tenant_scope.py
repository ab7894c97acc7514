"""Decides which tenant a page or a form applies to.

The first of these counts: `?tenant=` in the URL, the tenant of the page that a form was on, and the session's choice.
So a form acts on the tenant that was shown beside it, even if another tab has chosen a different one since.
"""

from collections.abc import Callable
from dataclasses import dataclass

from postroom.errors import NotFoundError
from postroom_core.access.callers import Caller, ForbiddenError
from postroom_core.access.sessions import Session
from postroom_core.access.tenant_choice import choose_tenant
from postroom_core.runtime.resources import Runtime
from postroom_core.tenants.scope import covers

PAGE_TENANT_FIELD = "shown_for"


@dataclass(frozen=True, slots=True)
class TenantScope:
    """In each name, an empty text means all of the caller's tenants."""

    of_session: str = ""
    of_page: str = ""
    applies: bool = False
    """Whether the page keeps to `of_page`. One that shows what all tenants share only passes it on to its forms."""
    may_choose: bool = False


async def caller_in_tenant(runtime: Runtime, session: Session, allows: Callable[[Caller], bool], name: str) -> Caller:
    """Of a person's roles, it takes one that applies in that tenant."""
    caller = session.caller_for(lambda one: allows(one) and (not name or covers(one.bound_to, name)))
    return await choose_tenant(runtime, caller, name or None)


async def is_choosable(runtime: Runtime, session: Session, name: str) -> bool:
    """The session's choice lapses when the tenant is deleted, or the person loses their role there."""
    try:
        await caller_in_tenant(runtime, session, lambda _: True, name)
    except (ForbiddenError, NotFoundError):
        return False
    return True
