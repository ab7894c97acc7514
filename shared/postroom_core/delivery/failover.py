"""Applies the rule in `routing` to due deliveries, and reads what it needs to know."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Lane
from postroom_core.delivery import transitions
from postroom_core.delivery.channel import Channel, Destination
from postroom_core.delivery.health import read_health
from postroom_core.delivery.priority import Priority
from postroom_core.delivery.quota import DAY, MINUTE, Quota
from postroom_core.delivery.routing import AccountStates, Availability, Candidate
from postroom_core.delivery.waiting import Due, read_candidates

# Deliveries that no working fallback may carry are put off, or they would fill the window and hide those that one
# may. A few stay to be probes, and a recovery brings back the rest.
STRANDED_KEPT = 5
STRANDED_SECONDS = 60
# A delivery that its own account failed waits this long for room at a fallback. Then its own account gets it back.
PASSED_ON_SECONDS = 2


async def read_accounts(connection: AsyncConnection, channel: Channel[Any]) -> AccountStates:
    destinations, spent = await channel.destinations(connection), set()
    for name in destinations.keys() & {one.fallback for one in destinations.values()}:
        if (quota := Quota.of(channel.name, destinations[name])).per_minute or quota.per_day:
            permits = await quota.permits(connection)
            spent |= {(name, lane) for lane in Lane if permits.lacking(lane) in (MINUTE, DAY)}
    return AccountStates(destinations, await read_health(connection, channel.name), spent)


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
    """The delivery that is to try the asking account, which is not usable, and the one that `probe_route` allowed.

    They differ when the try goes to a delivery that has been passed over.
    """


async def find_routes(
    connection: AsyncConnection,
    channel: Channel[Any],
    accounts: AccountStates,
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
    probes: set[str] = set()
    stranded: dict[int, int] = {}
    given_up: dict[int, int] = {}
    # A probe is the most urgent delivery with the fewest attempts.
    for due in sorted(unclear, key=lambda due: (due.priority, due.attempt, -due.id)):
        if (candidate := candidates.get(due.id)) is None:
            continue
        probed, route = accounts.probe_route(candidate), accounts.route(candidate)
        if probed and probed.name == asking and asking not in probes and has_room(due):
            probes.add(asking)
            routes.probe = (due, candidate)
        elif probed and probed.name not in (asking, *probes) and due.destination == asking:
            # Only a delivery's own account sends it to probe another, or two could pass it back and forth.
            probes.add(probed.name)
            routes.accounts[due.id] = probed.name
        elif route:
            if route.name == asking and (other := _way_back(accounts, candidate, asking)) and not has_room(due):
                route, given_up[due.id] = other, due.attempt
            routes.accounts[due.id] = route.name
        elif _is_stranded(accounts, due, candidate):
            stranded[due.id] = due.attempt
    if routes.probe and accounts.health(asking).failures_in_a_row % 2:
        idle = [due for due in unclear if due.id in candidates and due.id not in routes.accounts and has_room(due)]
        others = {due: candidates[due.id] for due in idle if accounts.may_take(asking, candidates[due.id])}
        routes.probe = (_passed_over(routes.probe[1], others) or routes.probe[0], routes.probe[1])
    if given_up:
        await transitions.pass_on_if_due(connection, given_up, asking)
    if beyond := dict(islice(stranded.items(), STRANDED_KEPT, None)):
        await transitions.postpone_if_due(connection, beyond, STRANDED_SECONDS)
    return routes


def _way_back(accounts: AccountStates, candidate: Candidate, fallback: str) -> Destination | None:
    """Where a delivery can go that was passed on to `fallback`, and has waited there for too long."""
    overdue = candidate.failed_through and candidate.due_seconds >= PASSED_ON_SECONDS
    return accounts.route_after(candidate, fallback) if overdue else None


def _is_stranded(accounts: AccountStates, due: Due, candidate: Candidate) -> bool:
    """The end of a throttle wakes nothing, so a delivery that only waits for that is not put off."""
    throttled = any(accounts.condition(one.name) is Availability.THROTTLED for one in accounts.carriers(candidate))
    return not throttled and accounts.route(_any_like(due)) is not None


def _passed_over(usual: Candidate, others: Mapping[Due, Candidate]) -> Due | None:
    """The delivery that probes in place of `usual`, so that no stubborn group makes every probe.

    None if `usual` keeps its turn, as a fresh urgent delivery always does.
    """
    if usual.fresh and usual.priority < Priority.BULK:
        return None
    tried = [due for due, one in others.items() if not one.fresh]
    if usual.fresh:
        return min(tried, key=lambda due: (due.priority, -others[due].due_seconds), default=None)
    if fresh := others.keys() - tried:
        return min(fresh, key=lambda due: (due.priority, -due.id))
    return max(tried, key=lambda due: others[due].due_seconds, default=None)


def _any_like(due: Due) -> Candidate:
    return Candidate(due.destination, Priority(due.priority))
