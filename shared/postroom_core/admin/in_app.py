"""Access to a user's in-app inbox, for a producer's key and for the user's own token."""

from dataclasses import dataclass

from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.operation import requires
from postroom_core.admin.users import audit_target, require_own_user
from postroom_core.notifications.in_app import (
    InAppItem,
    Mark,
    items_after,
    last_position,
    list_items,
    mark_all_read,
    mark_item,
    unread_count,
)
from postroom_core.runtime.resources import Runtime

_PURPOSE = "reach an in-app inbox, which takes both send and view"


@dataclass(frozen=True, slots=True)
class InAppInbox:
    """Whoever holds one has been let in, either by `open_inbox` or by a valid token for this user."""

    runtime: Runtime
    user_id: str
    actor: str | None = None
    """It is None for the user's own token, whose reads are not audited."""

    async def audit_access(self, action: str = "user.read_inbox") -> None:
        """Call it before handing out a stream of the items, or a token for them."""
        if self.actor:
            async with self.runtime.database.autocommit() as connection:
                await audit(connection, self.actor, action, audit_target(self.user_id))

    async def find(self, *, unread: bool, before: int | None, limit: int) -> list[InAppItem]:
        await self.audit_access()
        keyring = self.runtime.keyring
        async with self.runtime.database.autocommit() as connection:
            return await list_items(connection, keyring, self.user_id, unread=unread, before=before, limit=limit)

    async def read_after(self, position: int | None, limit: int) -> tuple[list[InAppItem], int, int]:
        """Returns the items after `position`, the position to continue from, and the number of unread items."""
        keyring = self.runtime.keyring
        async with self.runtime.database.autocommit() as connection:
            # Positions start again when a user is erased, so an older, higher one would hide the new items.
            newest = await last_position(connection, self.user_id)
            position = newest if position is None else min(position, newest)
            items = await items_after(connection, keyring, self.user_id, position, limit) if position < newest else []
            return items, items[-1].position if items else newest, await unread_count(connection, self.user_id)

    async def count_unread(self) -> int:
        async with self.runtime.database.autocommit() as connection:
            return await unread_count(connection, self.user_id)

    async def mark(self, item_id: int, mark: Mark) -> None:
        async with self.runtime.database.transaction() as connection:
            await mark_item(connection, self.user_id, item_id, mark)

    async def mark_all_read(self, up_to: int | None) -> None:
        async with self.runtime.database.transaction() as connection:
            await mark_all_read(connection, self.user_id, up_to)


@requires(Permission.SEND, to=_PURPOSE)
async def open_inbox(runtime: Runtime, caller: Caller, user_id: str) -> InAppInbox:
    """The inbox holds every producer's content. `send` alone sees only its own, and `view` alone sees no content."""
    caller.require(Permission.VIEW, to=_PURPOSE)
    async with runtime.database.autocommit() as connection:
        await require_own_user(connection, caller, user_id)
    return InAppInbox(runtime, user_id, caller.actor)
