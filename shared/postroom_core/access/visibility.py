"""Says whose mail, notifications and commands a query may return. A query for a caller cannot be made without it."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement

from postroom_core.tenants.scope import Tenants, in_tenants


@dataclass(frozen=True, slots=True)
class Visibility:
    tenants: Tenants
    producer: str | None = None
    """None means every producer."""

    def conditions(self, tenant: ColumnElement[str], producer: ColumnElement[str]) -> Iterator[ColumnElement[bool]]:
        """Takes the columns that say whose a row is. There is no condition if everything is visible."""
        if self.tenants is not None:
            yield in_tenants(tenant, self.tenants)
        if self.producer is not None:
            yield producer == self.producer


EVERYTHING = Visibility(tenants=None)
