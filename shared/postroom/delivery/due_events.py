"""The relay's wake-up call to dispatchers. It holds ids only, and losing or repeating one is harmless."""

from typing import Annotated

from pydantic import BaseModel, Field

from postroom.choices import Lane

ANNOUNCE_WINDOW = 1000
"""How many of a line's due deliveries are announced at a time. The rest stay in PostgreSQL."""


class DueEvent(BaseModel, frozen=True):
    channel: str
    destination: str
    lane: Lane
    deliveries: list[tuple[Annotated[int, Field(ge=0, lt=2**63)], Annotated[int, Field(ge=0, lt=2**31)]]] = Field(
        description="Pairs of a delivery's id and the number of attempts that it has had.", max_length=ANNOUNCE_WINDOW
    )
