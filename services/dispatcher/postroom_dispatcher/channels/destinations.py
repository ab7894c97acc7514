"""Accounts other than mail providers, as the engine sees them."""

from postroom_core.delivery.channel import Destination
from postroom_core.events.endpoints import Endpoint
from postroom_core.notifications.channels import Account


def destination_of(account: Account | Endpoint) -> Destination:
    return Destination(
        account.name,
        account.max_connections,
        max_per_second=account.max_per_second,
        max_per_minute=account.max_per_minute,
        enabled=account.enabled,
    )
