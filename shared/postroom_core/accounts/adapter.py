"""The base of every class that sends through one account: a mail transport, a push gateway or a plug-in channel."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from postroom_core.accounts.account import AnyAccount
from postroom_core.delivery.outcome import Outcome
from postroom_core.runtime.credentials import Credentials

Message = TypeVar("Message")


class Adapter(ABC, Generic[AnyAccount, Message]):
    """Each dispatcher makes one adapter for an account, and replaces it when the account's settings change."""

    def __init__(self, account: AnyAccount, credentials: Credentials) -> None:
        self.account = account
        self.credentials = credentials

    @abstractmethod
    async def send(self, message: Message, /) -> Outcome:
        """Tries once, within a bounded time. Up to `account.max_connections` calls run together.

        A `CredentialError` that escapes counts as an account fault, and any other exception as an unknown outcome.
        """

    async def close(self) -> None:
        """Releases connections. It is never called while a send is running."""
