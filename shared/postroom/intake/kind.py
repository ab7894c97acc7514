"""What intake asks of a kind of command."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Generic, Protocol, TypeVar

from sqlalchemy.ext.asyncio import AsyncConnection

from postroom.access.producers import Producer
from postroom.intake.command import Command
from postroom.results import Reason, Refusal, Result


class Drafted(Protocol):
    @property
    def id(self) -> int: ...

    @property
    def result(self) -> Result:
        """The answer, should this be stored."""


Draft = TypeVar("Draft", bound=Drafted)


class Kind(ABC, Generic[Draft]):
    name: str

    @abstractmethod
    async def draft(self, connection: AsyncConnection, commands: Sequence[Command]) -> Sequence[Draft | Refusal]:
        """Check and render, writing nothing. A dry run ends here."""

    def trespasses(self, draft: Draft, limits: Producer) -> Iterable[Reason]:
        """Why a producer with these limits may not send it."""
        return ()

    async def stage(self, drafts: Sequence[Draft]) -> None:
        """Slow work that must come before the transaction. No connection is held."""

    @abstractmethod
    async def store(self, connection: AsyncConnection, drafts: Sequence[Draft]) -> None:
        """In the transaction that took their keys."""

    async def discard(self, drafts: Sequence[Draft]) -> None:
        """Undo `stage` for drafts whose key another command took first."""

    def address_keys(self, command: Command) -> list[str]:
        """The addresses by which a refused or parked command can be found, and erased."""
        return []

    async def close(self) -> None:
        """Release what `stage` uses."""
