"""The interface that each kind of command, such as email or notification, implements for intake."""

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

# This is about 600 ordinary mails. A group keeps everything that it has rendered in memory until it is encrypted.
GROUP_RENDERED_BYTES = 12 * 1024 * 1024
# The next group waits for this one, and may hold an urgent command.
GROUP_SECONDS = 0.15


class StaleDraftError(Exception):
    """`store` raises this if another transaction has changed data that `draft` read. The group is drafted again."""


class StorableDraft(Protocol):
    """A draft is a command that has been checked and rendered, but not stored yet."""

    @property
    def id(self) -> int: ...

    @property
    def delivery(self) -> NewDelivery: ...

    @property
    def result(self) -> Result:
        """The result that the producer gets if the draft is stored."""


Draft = TypeVar("Draft", bound=StorableDraft)


class GroupBudget:
    """Limits the time and the memory that rendering one group may take."""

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
        """Checks and renders commands without writing anything. A dry run ends here.

        It handles at least the first command, and stops when its `GroupBudget` is spent. Intake offers the rest again.
        """

    def limit_violations(self, draft: Draft, limits: Producer) -> Iterable[Reason]:
        """Returns the reasons why a producer with these limits may not send the draft."""
        return ()

    async def stage(self, drafts: Sequence[Draft]) -> None:
        """Does slow work, such as uploading attachments, before the transaction begins. No connection is held."""

    @abstractmethod
    async def store(self, connection: AsyncConnection, drafts: Sequence[Draft]) -> None:
        """Stores the drafts, in the transaction that took their idempotency keys."""

    async def discard(self, drafts: Sequence[Draft]) -> None:
        """Undoes `stage` for the drafts whose keys another command took first."""

    @staticmethod
    def address_keys(command: Command) -> list[str]:
        """Returns the addresses by which a refused or parked command can be found and erased."""
        return []

    async def close(self) -> None:
        """Releases the resources that `stage` uses."""
