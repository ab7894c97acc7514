"""Operations on suppressions. Addresses are masked in the audit log, because it outlives an erasure."""

from collections.abc import AsyncIterator
from datetime import datetime

from sqlalchemy import func, select

from postroom.addresses import mask_address
from postroom.errors import ConflictError, NotFoundError
from postroom_core.access.audit import audit
from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.operation import reads, requires
from postroom_core.admin.suppression_files import exporter, import_history, importer
from postroom_core.admin.suppression_files.import_history import Undone
from postroom_core.runtime.resources import Runtime
from postroom_core.suppressions import store
from postroom_core.suppressions.blocklist import Blocklist, add_suppressions
from postroom_core.suppressions.store import Removal, Suppression, SuppressionFilter
from postroom_core.suppressions.suppression import (
    Scope,
    SuppressionError,
    SuppressionReason,
    checked_suppression,
    suppression_key,
)

_TO_LIFT_COMPLAINTS = Permission.ADMIN


def may_lift_complaints(caller: Caller) -> bool:
    return caller.may(_TO_LIFT_COMPLAINTS)


@requires(Permission.VIEW, to="list suppressions")
async def find(
    runtime: Runtime, caller: Caller, wanted: SuppressionFilter, *, before: int | None, limit: int
) -> list[Suppression]:
    async with runtime.database.autocommit() as connection:
        return await store.find_suppressions(connection, Blocklist(runtime), wanted, before=before, limit=limit)


@requires(Permission.MANAGE, to="add a suppression")
async def add(
    runtime: Runtime,
    caller: Caller,
    address: str,
    *,
    source: str,
    scope: Scope = Scope.ALL,
    reason: SuppressionReason = SuppressionReason.MANUAL,
    note: str | None = None,
    expires_at: datetime | None = None,
) -> bool:
    """Returns False if the same suppression exists already and lasts at least as long."""
    async with runtime.database.transaction() as connection:
        if expires_at and expires_at <= (await connection.execute(select(func.now()))).scalar_one():
            raise SuppressionError("the expiry has already passed")
        new = checked_suppression(address, scope, reason, source, note, expires_at)
        if added := bool(await add_suppressions(connection, [new])):
            detail = {"scope": scope, "reason": reason}
            await audit(connection, caller.actor, "suppression.add", mask_address(new.address_key), detail)
    return added


@requires(Permission.MANAGE, to="lift a suppression")
async def remove(
    runtime: Runtime,
    caller: Caller,
    address: str,
    *,
    scope: Scope | None = None,
    reason: SuppressionReason | None = None,
    lift_complaint: bool = False,
) -> Removal:
    """Whoever clears a bounce does not mean to undo an opt-out, so opt-outs go only if nothing else matches."""
    if lift_complaint:
        caller.require(_TO_LIFT_COMPLAINTS, to="lift a complaint")
    async with runtime.database.transaction() as connection:
        present = await store.lock_suppressions(connection, Blocklist(runtime), address)
        matching = [one for one in present if scope in (None, one.scope) and reason in (None, one.reason)]
        lifted = [one for one in matching if one.reason is not SuppressionReason.UNSUBSCRIBE] or matching
        if not present:
            raise NotFoundError("the address is not suppressed")
        if not lifted:
            others = ", ".join(f"{one.reason} for {one.scope}" for one in present)
            raise NotFoundError(f"no suppression matches; the address has {others}")
        if not lift_complaint and any(one.reason is SuppressionReason.COMPLAINT for one in lifted):
            raise ConflictError(
                "this person reported mail as spam; an admin can lift the complaint by asking for just that"
            )
        await store.lift_suppressions(connection, [int(one.id) for one in lifted])
        for one in lifted:
            detail = {"id": one.id, "scope": one.scope, "reason": one.reason}
            await audit(connection, caller.actor, "suppression.remove", mask_address(suppression_key(address)), detail)
    return Removal(lifted, [one for one in present if one not in lifted])


import_csv = requires(Permission.MANAGE, to="import suppressions")(importer.import_csv)
find_imports = reads(import_history.find_imports, Permission.VIEW, to="look at imports")
get_import = reads(import_history.get_import, Permission.VIEW, to="look at imports")


@requires(Permission.MANAGE, to="undo an import")
async def undo_import(runtime: Runtime, caller: Caller, id: int) -> Undone:
    if SuppressionReason.COMPLAINT in (await get_import(runtime, caller, id)).counts.reasons:
        caller.require(_TO_LIFT_COMPLAINTS, to="undo an import that holds complaints")
    return await import_history.undo_import(runtime.database, caller.actor, id)


@requires(Permission.MANAGE, to="export suppressions")
async def export_csv(runtime: Runtime, caller: Caller) -> AsyncIterator[str]:
    """Writes the audit entry at once. The pages are read from the database as they are iterated."""
    async with runtime.database.transaction() as connection:
        await audit(connection, caller.actor, "suppression.export", "csv")
    return exporter.export_csv(runtime.database)
