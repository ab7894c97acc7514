"""The interface between the email channel and one kind of provider."""

from importlib.metadata import entry_points

from postroom_core.accounts.adapter import Adapter
from postroom_core.email.provider import Provider
from postroom_core.mime.mail import Mail
from postroom_core.runtime.credentials import Credentials

ENTRY_POINT_GROUP = "postroom.transports"
METADATA_KEY = "postroom_id"
"""A transport gives `Mail.id` to the provider under this name, and the provider's webhooks return it."""


class Transport(Adapter[Provider, Mail]):
    """Sends mail through one provider. `Adapter` describes its life cycle."""

    def __init__(self, provider: Provider, credentials: Credentials) -> None:
        super().__init__(provider, credentials)
        self.provider = provider


def make_transport(provider: Provider, credentials: Credentials) -> Transport:
    transport_class: type[Transport] = entry_points(group=ENTRY_POINT_GROUP)[provider.kind].load()
    return transport_class(provider, credentials)
