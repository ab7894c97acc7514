"""The interface between the email channel and one kind of provider."""

from postroom_core.accounts.adapter import Adapter
from postroom_core.email.provider import Provider
from postroom_core.email.provider_settings import TRANSPORTS, ProviderSettings
from postroom_core.mime.mail import Mail
from postroom_core.runtime.credentials import Credentials

METADATA_KEY = "postroom_id"
"""A transport gives `Mail.id` to the provider under this name, and the provider's webhooks return it."""


class Transport(Adapter[Provider, Mail]):
    """Sends mail through one provider. `Adapter` describes its life cycle."""

    settings_model: type[ProviderSettings] | None = None
    """Declares the kind's own settings. The provider's values for them are in `self.settings`."""

    def __init__(self, provider: Provider, credentials: Credentials) -> None:
        super().__init__(provider, credentials)
        self.provider = provider
        if self.settings_model:
            self.settings = self.settings_model.model_validate(provider.settings)


def make_transport(provider: Provider, credentials: Credentials) -> Transport:
    transport_class: type[Transport] = TRANSPORTS.load(provider.kind)
    return transport_class(provider, credentials)
