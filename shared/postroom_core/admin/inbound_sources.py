"""Operations that show where received mail comes from, and which addresses take new mail."""

from pydantic import BaseModel, Field

from postroom_core.access.callers import Caller, Permission
from postroom_core.admin.operation import Reach, requires
from postroom_core.inbound.mailbox_states import MailboxState, read_mailbox_states
from postroom_core.inbound.routes import InboundRoute, load_routes
from postroom_core.inbound.sources.imap import ImapSource
from postroom_core.inbound.sources.section import load_sources
from postroom_core.inbound.sources.source import Source
from postroom_core.runtime.resources import Runtime
from postroom_core.tenants.scope import covers


class SourceSummary(BaseModel, frozen=True):
    name: str
    kind: str
    location: str = Field(description="A mailbox's server and folder, or the path that a vendor posts to.")
    mailbox: MailboxState | None = Field(description="Null for a vendor.")


class RouteSummary(InboundRoute):
    closed: bool = Field(description="Its tenant was deleted, so it takes no mail.")


def _location(source: Source) -> str:
    if isinstance(source, ImapSource):
        return f"{source.host}:{source.server_port}/{source.folder}"
    return f"/hooks/inbound/{source.kind}/{source.name}"


@requires(Permission.VIEW, to="list the sources of received mail")
async def list_sources(runtime: Runtime, caller: Caller) -> list[SourceSummary]:
    async with runtime.database.autocommit() as connection:
        sources, states = await load_sources(connection), await read_mailbox_states(connection)
    return [
        SourceSummary(name=name, kind=source.kind, location=_location(source), mailbox=states.get(name))
        for name, source in sources.items()
    ]


@requires(Permission.VIEW, to="see which variables the sources of received mail need")
async def list_variables(runtime: Runtime, caller: Caller) -> dict[str, dict[str, bool]]:
    """Returns for each source whether each of its variables is set in this process."""
    async with runtime.database.autocommit() as connection:
        sources = await load_sources(connection)
    is_set = runtime.credentials.is_set
    return {name: {one: is_set(one) for one in source.variable_names} for name, source in sources.items()}


@requires(Permission.VIEW, to="list the routes of received mail", reach=Reach.TENANTS)
async def list_routes(runtime: Runtime, caller: Caller) -> list[RouteSummary]:
    """A closed route is not that of a new tenant with the same name, so only the installation's own list has it."""
    async with runtime.database.autocommit() as connection:
        routes = await load_routes(connection)
    listed = (RouteSummary(**dict(route), closed=name in routes.closed) for name, route in routes.by_name.items())
    return [one for one in listed if (caller.tenants is None if one.closed else covers(caller.tenants, one.tenant))]
