"""Endpoints: a URL, or the events exchange, and the status events that go there."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Self

import httpx
from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from sqlalchemy import delete, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from postroom_core.config.changes import Change, ConfigModel, ConfigurationError, Slug, difference, listed_twice
from postroom_core.events.types import EventType
from postroom_core.runtime.credentials import Credentials, VariableName
from postroom_core.runtime.settings import CommaSeparated
from postroom_schema.tables.events import endpoint as endpoint_table


def _check_url(text: str) -> str:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        raise ValueError("it is not a URL") from None
    if url.scheme not in ("https", "http") or not url.host or not 0 < (url.port or 1) < 2**16:
        raise ValueError("it must be a URL such as https://example.com/hooks/postroom")
    if url.userinfo:
        raise ValueError("it must not hold a user name or password; posts are signed instead")
    return text


def _check_pattern(pattern: str) -> str:
    pattern = pattern.strip().lower()
    if not any(fnmatchcase(event_type, pattern) for event_type in EventType):
        raise ValueError(f"it matches none of {', '.join(EventType)}")
    return pattern


_Pattern = Annotated[str, Field(max_length=100), AfterValidator(_check_pattern)]
_EmptyIfNull = BeforeValidator(lambda value: () if value is None else value)


class Endpoint(ConfigModel):
    name: Slug
    url: Annotated[str, Field(max_length=2000), AfterValidator(_check_url)] | None = None
    """Without one, events go to the `postroom.events` exchange."""
    secret_env: VariableName | None = None
    events: Annotated[tuple[_Pattern, ...], Field(max_length=100), CommaSeparated, _EmptyIfNull] = ("*",)
    enabled: bool = True
    phi_allowed: bool = False
    """For notifications, which carry content. Status events carry none."""
    max_connections: Annotated[int, Field(ge=1, le=1000)] = 20
    max_per_second: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    max_per_minute: Annotated[int, Field(ge=1, lt=2**31)] | None = None

    @model_validator(mode="after")
    def _signed_if_posted(self) -> Self:
        if self.url and not self.secret_env:
            raise ValueError("an endpoint with a url needs secret_env, the variable that holds its signing secret")
        if self.secret_env and not self.url:
            raise ValueError("an endpoint with secret_env needs a url; leave both out for the events exchange")
        return self

    def lists(self, event_type: str) -> bool:
        return any(fnmatchcase(event_type, pattern) for pattern in self.events)

    def wants(self, event_type: EventType) -> bool:
        return self.enabled and self.lists(event_type)

    def exchange_destination(self, event_type: EventType) -> str:
        """On the exchange each type waits by itself, so that one that nobody has bound holds up no other."""
        return f"{self.name}:{event_type}"

    def destination_for(self, event_type: EventType) -> str:
        return self.name if self.url else self.exchange_destination(event_type)

    @property
    def destinations(self) -> list[str]:
        """Those that get new events."""
        return sorted({self.destination_for(event_type) for event_type in EventType if self.wants(event_type)})


async def load_endpoints(connection: AsyncConnection) -> dict[str, Endpoint]:
    rows = await connection.execute(select(endpoint_table).order_by(endpoint_table.c.name))
    return {
        row.name: Endpoint.model_validate(row.settings | {"name": row.name, "enabled": row.enabled}) for row in rows
    }


def endpoint_problems(endpoints: Sequence[Endpoint], credentials: Credentials) -> Iterator[str]:
    yield from listed_twice(f"endpoint {endpoint.name}" for endpoint in endpoints)
    if len(on_exchange := {endpoint.name for endpoint in endpoints if not endpoint.url}) > 1:
        yield f"endpoints {', '.join(sorted(on_exchange))} have no url; only one may stand for the events exchange"
    for endpoint in endpoints:
        yield from credentials.naming_problems(f"endpoint {endpoint.name}", [endpoint.secret_env])


async def apply_endpoints(
    connection: AsyncConnection, endpoints: Sequence[Endpoint], credentials: Credentials
) -> list[Change]:
    """Make `endpoints` the whole set. That also enables one again that had answered 410."""
    if problems := list(endpoint_problems(endpoints, credentials)):
        raise ConfigurationError(problems)
    stored = await load_endpoints(connection)
    dropped = sorted(stored.keys() - {endpoint.name for endpoint in endpoints})
    await connection.execute(delete(endpoint_table).where(endpoint_table.c.name.in_(dropped)))
    changes = [Change("remove", "endpoint", name) for name in dropped]
    for endpoint in endpoints:
        change = difference("endpoint", endpoint.name, stored.get(endpoint.name), endpoint, ", ".join(endpoint.events))
        if change is None:
            continue
        changes.append(change)
        settings = endpoint.model_dump(mode="json", exclude={"name", "enabled"}, exclude_defaults=True)
        row = {"enabled": endpoint.enabled, "settings": settings}
        await connection.execute(
            insert(endpoint_table)
            .values(name=endpoint.name, **row)
            .on_conflict_do_update(index_elements=["name"], set_=row | {"updated_at": func.now()})
        )
    return changes


async def disable_endpoint(connection: AsyncConnection, endpoint: Endpoint) -> None:
    """Unless it has been given another URL meanwhile."""
    await connection.execute(
        update(endpoint_table)
        .where(endpoint_table.c.name == endpoint.name, endpoint_table.c.settings["url"].astext == endpoint.url)
        .values(enabled=False, updated_at=func.now())
    )
