"""Stores suppressions directly, and finds out whose mail they stop."""

from postroom_core.suppressions.blocklist import add_suppressions
from postroom_core.suppressions.suppression import Scope, SuppressionReason, checked_suppression
from tests.support.harness import mail

TENANTS = ("default", "north", "south")


async def add_suppression(
    connection, address, *, source, scope=Scope.ALL, reason=SuppressionReason.MANUAL, note=None, expires_at=None
):
    """It runs in the caller's transaction, and writes no audit entry."""
    await add_suppressions(connection, [checked_suppression(address, scope, reason, source, note, expires_at)])


async def stopped_for(harness, address, category="NOTIFICATION"):
    """Those of `TENANTS` whose mail to the address is suppressed at intake, all asked in one batch."""
    results = await harness.submit([mail(to=address, category=category, tenant=name) for name in TENANTS])
    assert {result.status for result in results} <= {"QUEUED", "SUPPRESSED"}
    return {name for name, result in zip(TENANTS, results, strict=True) if result.status == "SUPPRESSED"}
