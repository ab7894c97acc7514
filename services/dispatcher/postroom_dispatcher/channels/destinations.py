"""Accounts other than mail providers, as the engine sees them."""

from postroom.delivery.channel import Destination
from postroom.events.endpoints import Endpoint
from postroom.notifications.channels import Account


def destination_of(account: Account | Endpoint) -> Destination:
    return Destination(
        account.name,
        account.max_connections,
        max_per_second=account.max_per_second,
        max_per_minute=account.max_per_minute,
        enabled=account.enabled,
    )
