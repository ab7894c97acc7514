"""The `inbound_routes` section, which names the addresses that take new mail."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator, Field
from sqlalchemy import select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.addresses import AddressError, address_key, parse_domain, parse_mailbox
from postroom.commands import DEFAULT_TENANT
from postroom_core.access.producers import ProducerName
from postroom_core.config.sections import Change, ConfigModel, Remove, Section, Slug, settings_json
from postroom_core.runtime.settings import CommaSeparated
from postroom_schema.tables.inbound import inbound_route

MAX_PATTERNS = 100


def _read_pattern(text: str) -> str:
    try:
        if text.strip().startswith("@"):
            return f"*@{parse_domain(text.strip()[1:])}"
        return address_key(parse_mailbox(text).address)
    except AddressError:
        raise ValueError("must be an address, in which * may stand for any text before the @") from None


_Pattern = Annotated[str, Field(max_length=320), AfterValidator(_read_pattern)]


class InboundRoute(ConfigModel):
    name: Slug
    to: Annotated[tuple[_Pattern, ...], CommaSeparated, Field(min_length=1, max_length=MAX_PATTERNS)]
    tenant: Slug = DEFAULT_TENANT
    producer: ProducerName | None = Field(None, description="This producer may read the route's mail, and answer it.")

    @property
    def tenants(self) -> tuple[str]:
        """`postroom apply` warns of an unknown tenant in any entry that has this attribute."""
        return (self.tenant,)


class Routes:
    def __init__(self, routes: Iterable[InboundRoute], closed: Iterable[str] = ()) -> None:
        self.by_name = {route.name: route for route in routes}
        self.closed = frozenset(closed)
        """The routes whose tenant was deleted. They keep their addresses, so that no wider route gets that mail."""
        self._exact: dict[str, InboundRoute] = {}
        self._wildcards: dict[str, list[tuple[str, InboundRoute]]] = defaultdict(list)
        patterns = [(pattern, route) for route in self.by_name.values() for pattern in route.to]
        # The pattern that spells out the most wins, since several files may list routes, which then have no order.
        for pattern, route in sorted(patterns, key=lambda one: (-len(one[0].replace("*", "")), one[0])):
            if "*" in pattern:
                glob = pattern.replace("[", "[[]").replace("?", "[?]")
                self._wildcards[pattern.rpartition("@")[2]].append((glob, route))
            else:
                self._exact[pattern] = route
        self.domains = frozenset(pattern.rpartition("@")[2] for pattern, _ in patterns)

    def find(self, key: str) -> InboundRoute | None:
        """`key` is an `address_key`."""
        wildcards = self._wildcards.get(key.rpartition("@")[2], ())
        found = self._exact.get(key) or next((route for glob, route in wildcards if fnmatchcase(key, glob)), None)
        return None if found and found.name in self.closed else found


ROUTES = Section[InboundRoute](
    "inbound_route",
    inbound_route,
    row=lambda route: {"name": route.name, "settings": settings_json(route, "name")},
    if_absent=Remove("new mail to it is refused"),
    describe_new=lambda route: f"{len(route.to)} address{'es' if len(route.to) > 1 else ''}",
)


async def load_routes(connection: AsyncConnection) -> Routes:
    rows = (await connection.execute(select(inbound_route).order_by(inbound_route.c.name))).all()
    routes = {row.name: InboundRoute.model_validate(row.settings | {"name": row.name}) for row in rows}
    return Routes(routes.values(), (row.name for row in rows if row.deleted_tenant == routes[row.name].tenant))


async def close_routes(connection: AsyncConnection, tenant: str) -> None:
    """People go on writing to a deleted tenant's addresses, and a new tenant of its name may be somebody else."""
    of_tenant = inbound_route.c.settings["tenant"].astext == tenant
    await connection.execute(update(inbound_route).where(of_tenant).values(deleted_tenant=tenant))


async def apply_routes(
    connection: AsyncConnection, before: Sequence[InboundRoute], after: Sequence[InboundRoute]
) -> list[Change]:
    changes, closed = await ROUTES.apply(connection, before, after), (await load_routes(connection)).closed
    detail = "takes no mail, because its tenant was deleted; remove it, or give it a new name to open it again"
    return changes + [Change("warn", "inbound_route", route.name, detail) for route in after if route.name in closed]


def route_problems(routes: Iterable[InboundRoute]) -> Iterator[str]:
    owners: dict[str, str] = {}
    for route in routes:
        for pattern in route.to:
            if (owner := owners.setdefault(pattern, route.name)) != route.name:
                yield f"inbound_route {route.name}: the route {owner} already takes {pattern}"
