"""Applies the rule in `routing` to due deliveries, and reads what it needs to know."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.delivery import transitions
from postroom.delivery.channel import Channel
from postroom.delivery.health import read_health
from postroom.delivery.priority import Priority
from postroom.delivery.routing import Accounts, Candidate
from postroom.delivery.waiting import Due, read_candidates

# Deliveries that no working fallback may carry are put off, or they would fill the window and hide those that one
# may. A few stay to be probes, and a recovery brings back the rest.
STRANDED_KEPT = 5
STRANDED_SECONDS = 60


async def read_accounts(connection: AsyncConnection, channel: Channel[Any]) -> Accounts:
    return Accounts(await channel.destinations(connection), await read_health(connection, channel.name))


async def read_routable(
    connection: AsyncConnection, channel: Channel[Any], ids: Collection[int]
) -> dict[int, Candidate]:
    carriers = await channel.carriers(connection, ids)
    candidates = await read_candidates(connection, ids)
    return {id: replace(candidate, carriers=carriers.get(id)) for id, candidate in candidates.items()}


@dataclass(slots=True)
class Routes:
    accounts: dict[int, str] = field(default_factory=dict)
    """The account that is to take each delivery, by its id. One that is left out waits."""
    probe: tuple[Due, Candidate] | None = None
    """The delivery that is to try the asking account, which is not usable, and the one that has earned the try."""


async def find_routes(
    connection: AsyncConnection,
    channel: Channel[Any],
    accounts: Accounts,
    asking: str,
    deliveries: Sequence[Due],
    has_room: Callable[[Due], bool],
) -> Routes:
    """For deliveries that have come to the account `asking`. `has_room` says whether one could start there now."""
    routes, unclear = Routes(), []
    usable = accounts.condition(asking).usable
    has_fallback = usable and accounts.destinations[asking].fallback is not None
    for due in deliveries:
        if usable and due.destination == asking and not (due.delayed and has_fallback):
            routes.accounts[due.id] = asking
        elif not accounts.holds_back(_any_like(due)):
            unclear.append(due)
    if not unclear:
        return routes
    candidates = await read_routable(connection, channel, [due.id for due in unclear])
    probes: dict[str, Due] = {}
    stranded: dict[int, int] = {}
    # A probe is the most urgent delivery with the fewest attempts.
    for due in sorted(unclear, key=lambda due: (due.priority, due.attempt, -due.id)):
        if (candidate := candidates.get(due.id)) is None:
            continue
        probed, route = accounts.probe_route(candidate), accounts.route(candidate)
        if probed and probed.name == asking and asking not in probes and has_room(due):
            probes[asking], routes.probe = due, (due, candidate)
        elif probed and probed.name not in (asking, *probes) and due.destination == asking:
            # Only a delivery's own account sends it to probe another, or two could pass it back and forth.
            probes[probed.name], routes.accounts[due.id] = due, probed.name
        elif route:
            routes.accounts[due.id] = route.name
        elif accounts.route(_any_like(due)):
            stranded[due.id] = due.attempt
    if routes.probe and routes.probe[0].attempt and accounts.health(asking).failures_in_a_row % 2:
        # Every other probe goes to one that has been passed over, or a few stubborn urgent ones would make them all.
        idle = [due for due in unclear if due.id in candidates and due.id not in routes.accounts and has_room(due)]
        fit = [due for due in idle if accounts.may_take(asking, candidates[due.id])]
        passed_over = min(fit, key=lambda due: _neglect(due, candidates[due.id]), default=routes.probe[0])
        routes.probe = (passed_over, routes.probe[1])
    if beyond := dict(islice(stranded.items(), STRANDED_KEPT, None)):
        await transitions.postpone_if_due(connection, beyond, STRANDED_SECONDS)
    return routes


def _neglect(due: Due, candidate: Candidate) -> tuple[float, ...]:
    """First those that were never tried, the most urgent and newest of them. Then the longest since its last try."""
    return (1, -candidate.due_seconds) if due.attempt else (0, due.priority, -due.id)


def _any_like(due: Due) -> Candidate:
    return Candidate(due.destination, Priority(due.priority))
