"""The interface between the email channel and a kind of provider."""

from abc import ABC, abstractmethod

from postroom_core.delivery.outcome import Outcome
from postroom_core.email.provider import Provider
from postroom_core.mime.mail import Mail
from postroom_core.runtime.credentials import Credentials

ENTRY_POINT_GROUP = "postroom.transports"
METADATA_KEY = "postroom_id"
"""Under this name a provider is given `Mail.id`, and its webhooks give it back."""


class Transport(ABC):
    """Made once per provider and dispatcher, and again when the provider's settings change."""

    def __init__(self, provider: Provider, credentials: Credentials) -> None:
        self.provider = provider
        self.credentials = credentials

    @abstractmethod
    async def send(self, mail: Mail) -> Outcome:
        """Try once, within a bounded time. Up to `provider.max_connections` calls run together.

        A `CredentialError` that escapes counts as an account fault, and any other exception as unknown.
        """

    async def close(self) -> None:  # noqa: B027
        """Release connections. No send is running."""
