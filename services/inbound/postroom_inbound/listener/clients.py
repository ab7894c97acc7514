"""Tells the port's clients apart, and limits how much mail each stranger may bring."""

import time
from collections import OrderedDict
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from typing import Self

from postroom_inbound.listener.settings import ListenerSettings

MAX_CLIENTS = 10_000


@dataclass(frozen=True, slots=True)
class Client:
    network: str
    trusted: bool

    @classmethod
    def at(cls, peer: str, settings: ListenerSettings) -> Self:
        address = ip_address(peer.partition("%")[0])
        # One IPv6 host can use every address of its /64.
        return cls(str(ip_network((address, 64 if address.version == 6 else 32), False)), settings.trusts(address))


class RateLimit:
    """A token bucket for each client, which holds one minute's allowance and can go into debt."""

    def __init__(self, per_minute: int) -> None:
        self._seconds_each = 60 / per_minute
        # The time at which each bucket is full again. The client that was charged longest ago comes first.
        self._full_at: OrderedDict[Client, float] = OrderedDict()

    def allows(self, client: Client) -> bool:
        return self._full_at.get(client, 0) + self._seconds_each <= time.monotonic() + 60

    def charge(self, client: Client, count: int) -> None:
        if client.trusted:
            return
        self._full_at[client] = max(self._full_at.pop(client, 0), time.monotonic()) + count * self._seconds_each
        if len(self._full_at) > MAX_CLIENTS:
            self._full_at.popitem(last=False)
