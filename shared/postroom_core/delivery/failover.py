"""Applies the rule in `routing` to the deliveries that are due, and chooses the probe for an unhealthy account."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.enums import Lane
from postroom_core.delivery import transitions
from postroom_core.delivery.channel import Channel, Destination
from postroom_core.delivery.health import Availability, read_health
from postroom_core.delivery.model import Priority
from postroom_core.delivery.queues import DueDelivery, read_candidates
from postroom_core.delivery.quota import DAY, MINUTE, Quota
from postroom_core.delivery.routing import Candidate, RoutingTable

# A delivery is stranded when its account is down and the working fallback may not carry it. Stranded deliveries are
# postponed, or they would fill the front of the queue and hide the others. A few stay due to serve as probes, and the
# account's recovery makes the rest due again.
STRANDED_KEPT_DUE = 5
STRANDED_SECONDS = 60
# A delivery that has failed over waits this long for room at the fallback. Then it goes back to its own account.
FALLBACK_WAIT_SECONDS = 2


async def read_routing_table(connection: AsyncConnection, channel: Channel[Any]) -> RoutingTable:
    destinations, out_of_quota = await channel.destinations(connection), set()
    for name in destinations.keys() & {one.fallback for one in destinations.values()}:
        if (quota := Quota.of(channel.name, destinations[name])).per_minute or quota.per_day:
            remaining = await quota.remaining(connection)
            out_of_quota |= {(name, lane) for lane in Lane if remaining.exhausted_window(lane) in (MINUTE, DAY)}
    return RoutingTable(destinations, await read_health(connection, channel.name), out_of_quota)


async def read_candidates_with_carriers(
    connection: AsyncConnection, channel: Channel[Any], ids: Collection[int]
) -> dict[int, Candidate]:
    carriers = await channel.carriers(connection, ids)
    candidates = await read_candidates(connection, ids)
    return {id: replace(candidate, carriers=carriers.get(id)) for id, candidate in candidates.items()}


@dataclass(slots=True)
class Routes:
    accounts: dict[int, str] = field(default_factory=dict)
    """Maps a delivery's id to the account that takes it. A delivery that is left out waits."""
    probe: tuple[DueDelivery, Candidate] | None = None
    """The delivery that probes the account, and the candidate for which `probe_route` allowed a probe.

    They are different deliveries when the turn goes to one that earlier probes have skipped.
    """


async def find_routes(
    connection: AsyncConnection,
    channel: Channel[Any],
    routing: RoutingTable,
    name: str,
    deliveries: Sequence[DueDelivery],
    has_room: Callable[[DueDelivery], bool],
) -> Routes:
    """Routes the deliveries that were offered to the account `name`. `has_room` says if one can start there now."""
    routes, undecided = Routes(), []
    usable = routing.condition(name).usable
    has_fallback = usable and routing.destinations[name].fallback is not None
    for due in deliveries:
        if usable and due.destination == name and not (due.delayed and has_fallback):
            routes.accounts[due.id] = name
        elif not routing.holds_back(_unrestricted(due)):
            undecided.append(due)
    if not undecided:
        return routes
    candidates = await read_candidates_with_carriers(connection, channel, [due.id for due in undecided])
    probed_accounts: set[str] = set()
    stranded: dict[int, int] = {}
    sent_back: dict[int, int] = {}
    # A probe is the most urgent delivery with the fewest attempts.
    for due in sorted(undecided, key=lambda due: (due.priority, due.attempt, -due.id)):
        if (candidate := candidates.get(due.id)) is None:
            continue
        probed, route = routing.probe_route(candidate), routing.route(candidate)
        if probed and probed.name == name and name not in probed_accounts and has_room(due):
            probed_accounts.add(name)
            routes.probe = (due, candidate)
        elif probed and probed.name not in (name, *probed_accounts) and due.destination == name:
            # Only a delivery's own account sends it to probe another, or two could pass it back and forth.
            probed_accounts.add(probed.name)
            routes.accounts[due.id] = probed.name
        elif route:
            if route.name == name and (other := _route_if_overdue(routing, candidate, name)) and not has_room(due):
                route, sent_back[due.id] = other, due.attempt
            routes.accounts[due.id] = route.name
        elif _is_stranded(routing, due, candidate):
            stranded[due.id] = due.attempt
    # Every second probe goes to a delivery that has been passed over.
    if routes.probe and routing.health(name).failures_in_a_row % 2:
        idle = [due for due in undecided if due.id in candidates and due.id not in routes.accounts and has_room(due)]
        others = {due: candidates[due.id] for due in idle if routing.may_take(name, candidates[due.id])}
        routes.probe = (_alternate_probe(routes.probe[1], others) or routes.probe[0], routes.probe[1])
    if sent_back:
        await transitions.skip_account_if_due(connection, sent_back, name)
    if surplus := dict(islice(stranded.items(), STRANDED_KEPT_DUE, None)):
        await transitions.postpone_if_due(connection, surplus, STRANDED_SECONDS)
    return routes


def _route_if_overdue(routing: RoutingTable, candidate: Candidate, fallback: str) -> Destination | None:
    """Returns another account for a delivery that failed over to `fallback` and has waited there for too long."""
    overdue = candidate.failed_through and candidate.due_seconds >= FALLBACK_WAIT_SECONDS
    return routing.route_after(candidate, fallback) if overdue else None


def _is_stranded(routing: RoutingTable, due: DueDelivery, candidate: Candidate) -> bool:
    """A delivery that waits for a throttle is not stranded, because nothing would wake it when the throttle ends."""
    throttled = any(routing.condition(one.name) is Availability.THROTTLED for one in routing.carriers(candidate))
    return not throttled and routing.route(_unrestricted(due)) is not None


def _alternate_probe(usual: Candidate, others: Mapping[DueDelivery, Candidate]) -> DueDelivery | None:
    """Returns a delivery to probe in place of `usual`, so that a group that always fails cannot make every probe.

    Returns None if `usual` keeps its turn, as a fresh urgent delivery always does.
    """
    if usual.fresh and usual.priority < Priority.BULK:
        return None
    tried = [due for due, one in others.items() if not one.fresh]
    if usual.fresh:
        return min(tried, key=lambda due: (due.priority, -others[due].due_seconds), default=None)
    if fresh := others.keys() - tried:
        return min(fresh, key=lambda due: (due.priority, -due.id))
    return max(tried, key=lambda due: others[due].due_seconds, default=None)


def _unrestricted(due: DueDelivery) -> Candidate:
    """Returns a candidate with the same account and priority that any account may carry."""
    return Candidate(due.destination, Priority(due.priority))
