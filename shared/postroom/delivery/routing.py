"""Which destination takes a delivery right now: its own, a fallback, or none."""

from collections.abc import Mapping
from dataclasses import dataclass

from postroom.delivery.channel import Destination
from postroom.delivery.health import Health


@dataclass(frozen=True, slots=True)
class Route:
    via: Destination
    probe: bool = False
    """The destination is unhealthy, and a single delivery may find out whether it has recovered."""


def find_route(name: str | None, destinations: Mapping[str, Destination], health: Mapping[str, Health]) -> Route | None:
    """A pause or a throttle holds deliveries; only an unhealthy or disabled destination hands them on."""
    for _ in destinations:
        if name is None or name not in destinations:
            break
        destination, state = destinations[name], health.get(name, Health())
        if state.paused:
            break
        if destination.enabled:
            if not state.held_seconds:
                return Route(destination, probe=not state.healthy)
            if state.healthy:
                break
        name = destination.fallback
    return None
