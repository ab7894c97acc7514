"""The relay's wake-up call to dispatchers. It holds no content, and losing or repeating one is harmless."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Self

from pydantic import BaseModel, Field

from postroom.enums import Lane
from postroom_core.delivery.priority import Priority
from postroom_core.delivery.slots import SMALL_BYTES
from postroom_core.delivery.waiting import Due

ANNOUNCE_WINDOW = 1000
"""How many due deliveries of one destination and priority are announced at a time. The rest stay in PostgreSQL."""

_Id = Annotated[int, Field(ge=0, lt=2**63)]
_Count = Annotated[int, Field(ge=0, lt=2**31)]


class DueEvent(BaseModel, frozen=True):
    channel: str
    destination: str
    lane: Lane
    priority: Priority = Priority.URGENT
    producer: str = ""
    deliveries: list[tuple[_Id, _Count]] = Field(
        description="Pairs of a delivery's id and the number of attempts that it has had.", max_length=ANNOUNCE_WINDOW
    )
    sizes: dict[_Id, _Count] = Field({}, description="The bytes of the large ones.", max_length=ANNOUNCE_WINDOW)
    delayed: set[_Id] = Field(set(), description="Those that an account has delayed.", max_length=ANNOUNCE_WINDOW)

    @classmethod
    def of(cls, line: Sequence[Due]) -> Self:
        first = line[0]
        return cls(
            channel=first.channel,
            destination=first.destination,
            lane=Priority(first.priority).lane,
            priority=Priority(first.priority),
            producer=first.producer,
            deliveries=[(due.id, due.attempt) for due in line],
            sizes={due.id: due.size for due in line if due.size > SMALL_BYTES},
            delayed={due.id for due in line if due.delayed},
        )

    def unpack(self) -> Iterator[Due]:
        line = (self.channel, self.destination, self.priority, self.producer)
        return (Due(*line, id, attempt, self.sizes.get(id, 0), id in self.delayed) for id, attempt in self.deliveries)
