"""The one rule of failover: the first account in the chain that is usable and may carry the delivery takes it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from postroom.enums import Choice, Lane
from postroom_core.delivery.blame import LASTING_SECONDS
from postroom_core.delivery.channel import Destination
from postroom_core.delivery.health import Health
from postroom_core.delivery.outcome import Cause
from postroom_core.delivery.priority import Priority
from postroom_core.delivery.traits import Traits

# However many deliveries may probe before the gap is over, they keep this far apart.
_EARLY_PROBE_SECONDS = {Priority.FRONT: 0, Priority.SECURITY: 0, Priority.URGENT: 0.2, Priority.BULK: 1}
# Urgent mail's gap grows with a sixtieth of the outage's length, from the first of these to the second.
_URGENT_GAP_SECONDS = (2, 10)
_SECURITY_TRIES = 3


class Availability(Choice):
    HEALTHY = "healthy"
    FAILING = "failing"
    """Its latest attempts failed, but that may be the fault of those deliveries. It is still used."""
    THROTTLED = "throttled"
    UNHEALTHY = "unhealthy"
    PAUSED = "paused"
    DISABLED = "disabled"

    @property
    def usable(self) -> bool:
        return self in (Availability.HEALTHY, Availability.FAILING)


@dataclass(frozen=True, slots=True)
class Candidate:
    """A delivery that is looking for an account."""

    destination: str
    priority: Priority = Priority.URGENT
    carriers: Collection[str] | None = None
    """The accounts that may carry it. None stands for all."""
    failed_through: tuple[str, ...] = ()
    attempts: int = 0
    due_seconds: float = 0
    traits: Traits = field(default_factory=Traits)
    delayed: bool = False
    """An account has held it or passed it on since its last own failure."""

    @property
    def fresh(self) -> bool:
        """It has not failed during its account's present trouble, so trying it tells something new."""
        return not (self.attempts and self.delayed)


@dataclass(frozen=True, slots=True)
class AccountStates:
    """One channel's accounts at one moment."""

    destinations: Mapping[str, Destination]
    healths: Mapping[str, Health]
    spent: Collection[tuple[str, Lane]] = ()
    """The fallbacks that have no permit left for a lane, this minute or this day."""

    def health(self, name: str) -> Health:
        return self.healths.get(name) or Health()

    def condition(self, name: str) -> Availability:
        health = self.health(name)
        if name not in self.destinations or not self.destinations[name].enabled:
            return Availability.DISABLED
        if health.paused:
            return Availability.PAUSED
        if not health.healthy:
            return Availability.UNHEALTHY
        if health.held_seconds:
            return Availability.THROTTLED
        return Availability.FAILING if health.failing else Availability.HEALTHY

    def chain(self, name: str | None) -> Iterator[Destination]:
        """The account and its fallbacks."""
        for _ in self.destinations:
            if name is None or name not in self.destinations:
                return
            yield self.destinations[name]
            name = self.destinations[name].fallback

    def carriers(self, delivery: Candidate) -> list[Destination]:
        """The enabled accounts of its chain that may carry it, however they are doing."""
        allowed = self.destinations if delivery.carriers is None else delivery.carriers
        return [account for account in self.chain(delivery.destination) if account.enabled and account.name in allowed]

    def may_take(self, name: str, delivery: Candidate) -> bool:
        """Whether nothing but the account's own health keeps the delivery from it."""
        return not self.holds_back(delivery) and self.destinations[name] in self.carriers(delivery)

    def route(self, delivery: Candidate) -> Destination | None:
        """None while it must wait. One that it has just failed through is taken only if there is no other."""
        if self.holds_back(delivery):
            return None
        usable = [account for account in self.carriers(delivery) if self.condition(account.name).usable]
        return min(usable, key=lambda account: account.name in delivery.failed_through, default=None)

    def route_after(self, delivery: Candidate, name: str) -> Destination | None:
        """Where it would go next if it failed through `name`. None if it has before, since that ends its round."""
        if name in delivery.failed_through:
            return None
        route = self.route(replace(delivery, failed_through=(*delivery.failed_through, name)))
        return route if route and route.name != name else None

    def probe_route(self, delivery: Candidate) -> Destination | None:
        """An account ahead of its route that is not usable, and that it may try all the same."""
        if self.holds_back(delivery):
            return None
        route = self.route(delivery)
        has_route = route is not None and (route.name, delivery.priority.lane) not in self.spent
        for account in self.carriers(delivery):
            if account is route:
                break
            if route and account.name in delivery.failed_through:
                continue
            held = self.condition(account.name) in (Availability.UNHEALTHY, Availability.THROTTLED)
            if held and _may_probe(self.health(account.name), delivery, has_route=has_route):
                return account
        return None

    def holds_back(self, delivery: Candidate) -> bool:
        """Whether its own account keeps it from the fallbacks too.

        A pause is the operator's wish. A short throttle passes so soon that only SECURITY mail does not wait for it.
        """
        health = self.health(delivery.destination)
        throttled = self.condition(delivery.destination) is Availability.THROTTLED
        short = health.accused_seconds + health.held_seconds <= LASTING_SECONDS
        return health.paused or (throttled and short and delivery.priority > Priority.SECURITY)


def _may_probe(health: Health, delivery: Candidate, *, has_route: bool) -> bool:
    security, urgent = delivery.priority <= Priority.SECURITY, delivery.priority < Priority.BULK
    if health.healthy:
        return security and not delivery.attempts and not has_route
    if has_route:
        # A password reset that can go now is not spent on waiting for a timeout.
        return not health.held_seconds and not (security and health.fails_slowly)
    if not health.held_seconds:
        return True
    certain = health.cause is not None and health.cause.conclusive
    if delivery.fresh and (not certain or (urgent and delivery.due_seconds < health.probed_seconds_ago)):
        return health.probed_seconds_ago >= _EARLY_PROBE_SECONDS[delivery.priority]
    shortest, longest = _URGENT_GAP_SECONDS
    # A stream of new mail that keeps probing must not use up every chance that a password reset has.
    if security and not certain and delivery.attempts < _SECURITY_TRIES and delivery.due_seconds >= shortest:
        return True
    # A refused login is left out, since repeating it gets an account locked.
    if (urgent and health.cause is Cause.CONNECTION) or (security and not certain):
        return health.probed_seconds_ago >= min(max(health.unhealthy_seconds / 60, shortest), longest)
    return False
