"""Decides which tenant each line of an imported file is for."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.commands import DEFAULT_TENANT
from postroom_core.access.callers import Caller
from postroom_core.admin.suppression_files.csv_rows import Row
from postroom_core.admin.suppression_files.exporter import TENANT_COLUMN
from postroom_core.suppressions.suppression import SuppressionError, SuppressionReason
from postroom_core.suppressions.tenancy import stored_key
from postroom_schema.tables.tenants import tenant


@dataclass(frozen=True, slots=True)
class ImportTenants:
    implied: str
    """The tenant of a line that names none."""
    allowed: Collection[str]
    is_chosen: bool
    """True if the whole file must be for the implied tenant."""
    shares_bounces: bool

    @classmethod
    async def load(cls, connection: AsyncConnection, caller: Caller) -> "ImportTenants":
        """A bound caller imports for one tenant at a time, so that it can find and undo each of its imports."""
        allowed = {caller.tenant}
        if caller.tenants is None:
            allowed.update(await connection.scalars(select(tenant.c.name).where(~tenant.c.deleting)))
        is_chosen = caller.chosen_tenant is not None or len(caller.bound_to or ()) == 1
        return cls(caller.tenant, allowed, is_chosen, shares_bounces=caller.bound_to is None)

    def check_columns(self, row: Row) -> None:
        """A column named Tenant may be meant for us, or be a vendor's own. Either guess could stop the wrong mail."""
        has_one_choice = self.is_chosen or (self.shares_bounces and self.allowed == {DEFAULT_TENANT})
        if row.other_tenant and row.tenant is None and not has_one_choice:
            raise SuppressionError(
                f"the file has a column named Tenant; rename it to {TENANT_COLUMN} if it holds Postroom's tenants, "
                "or else choose the one tenant that the whole file is for"
            )

    def stored_key(self, row: Row, key: str, reason: SuppressionReason) -> str:
        """A hard bounce whose line names a tenant holds for that tenant only, as it did when it was exported."""
        name = (row.tenant or self.implied).lower()
        if name not in self.allowed:
            if self.is_chosen or not self.shares_bounces:
                raise SuppressionError(
                    f"it is for another tenant than {self.implied}; import each tenant's lines apart"
                )
            raise SuppressionError("there is no tenant with that name")
        return stored_key(name, key, reason, shared=self.shares_bounces and not row.tenant)
