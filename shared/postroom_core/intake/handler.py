"""What intake asks of a kind of command."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Generic, Protocol, TypeVar

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.results import Reason, Refusal, Result
from postroom_core.access.producers import Producer
from postroom_core.delivery.transitions import NewDelivery
from postroom_core.intake.command import Command
from postroom_core.templates.render_worker import NeedsWorkerError

# About 600 ordinary mails. A group holds what it has rendered until all of it is encrypted.
GROUP_RENDERED_BYTES = 12 * 1024 * 1024
# The next group waits for this one, and may hold an urgent command.
GROUP_SECONDS = 0.15


class StaleDraftError(Exception):
    """From `store`: another transaction has changed what `draft` relied on, so the group is drafted again."""


class Drafted(Protocol):
    @property
    def id(self) -> int: ...

    @property
    def delivery(self) -> NewDelivery: ...

    @property
    def result(self) -> Result:
        """The answer, should this be stored."""


Draft = TypeVar("Draft", bound=Drafted)


class GroupBudget:
    """Says when a group has rendered enough."""

    def __init__(self) -> None:
        self.rendered_bytes = 0
        self._deadline = time.monotonic() + GROUP_SECONDS

    @property
    def spent(self) -> bool:
        return self.rendered_bytes >= GROUP_RENDERED_BYTES or time.monotonic() >= self._deadline


class CommandHandler(ABC, Generic[Draft]):
    name: str

    @abstractmethod
    async def draft(
        self, connection: AsyncConnection, commands: Sequence[Command]
    ) -> Sequence[Draft | Refusal | NeedsWorkerError]:
        """Check and render, writing nothing. A dry run ends here.

        It answers the first command, and those after it until a `GroupBudget` is spent. Offer the rest again.
        """

    def limit_violations(self, draft: Draft, limits: Producer) -> Iterable[Reason]:
        """Why a producer with these limits may not send it."""
        return ()

    async def stage(self, drafts: Sequence[Draft]) -> None:
        """Slow work that must come before the transaction. No connection is held."""

    @abstractmethod
    async def store(self, connection: AsyncConnection, drafts: Sequence[Draft]) -> None:
        """In the transaction that took their keys."""

    async def discard(self, drafts: Sequence[Draft]) -> None:
        """Undo `stage` for drafts whose key another command took first."""

    @staticmethod
    def address_keys(command: Command) -> list[str]:
        """The addresses by which a refused or parked command can be found, and erased."""
        return []

    async def close(self) -> None:
        """Release what `stage` uses."""
