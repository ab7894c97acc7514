"""Stores a suppression in the caller's transaction, with no audit entry."""

from postroom_core.suppressions.blocklist import add_suppressions
from postroom_core.suppressions.suppression import Scope, SuppressionReason, checked_suppression


async def add_suppression(
    connection, address, *, source, scope=Scope.ALL, reason=SuppressionReason.MANUAL, note=None, expires_at=None
):
    await add_suppressions(connection, [checked_suppression(address, scope, reason, source, note, expires_at)])
