"""The order of one account's due deliveries: by priority, and within each the producers take turns."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from postroom_core.delivery.due_events import ANNOUNCE_WINDOW
from postroom_core.delivery.priority import Priority
from postroom_core.delivery.slots import SMALL_BYTES
from postroom_core.delivery.waiting import Due

# Hints that another replica has acted on pile up while this one has no room.
LONGEST_LINE = 2 * ANNOUNCE_WINDOW


class _Line(NamedTuple):
    """Apart, so that small deliveries can pass large ones that wait for memory."""

    small: deque[Due]
    large: deque[Due]


class FairQueue:
    def __init__(self) -> None:
        self._turns: dict[int, OrderedDict[str, _Line]] = {priority: OrderedDict() for priority in Priority}
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def waiting(self, priority: int, producer: str | None = None) -> bool:
        return bool(self._turns[priority]) if producer is None else producer in self._turns[priority]

    def count(self, priority: int) -> int:
        return sum(len(part) for line in self._turns[priority].values() for part in line)

    def add(self, due: Due) -> bool:
        """False if its line is full."""
        if room := len(part := self._part(due)) < LONGEST_LINE:
            # The poller offers a line's oldest delivery again and again as a probe, and that must not cost its place.
            (part.appendleft if part and due.id <= part[0].id else part.append)(due)
            self._length += 1
        return room

    def put_back(self, due: Due) -> None:
        """It keeps its place, and its producer keeps the turn."""
        self._part(due).appendleft(due)
        self._turns[due.priority].move_to_end(due.producer, last=False)
        self._length += 1

    def take(self, priority: Priority, may_start: Callable[[Due], bool]) -> Due | None:
        """The oldest delivery that may start, of the first producer in turn that has one."""
        turns = self._turns[priority]
        for producer, line in turns.items():
            if parts := [part for part in line if part and may_start(part[0])]:
                due = min(parts, key=lambda part: part[0].id).popleft()
                if any(line):
                    turns.move_to_end(producer)
                else:
                    del turns[producer]
                self._length -= 1
                return due
        return None

    def coming(self, count: int) -> list[Due]:
        """The small deliveries of the first priority that has any, in the order in which they will be taken."""
        lines = next((list(turns.values()) for turns in self._turns.values() if turns), [])
        rounds = zip_longest(*(line.small for line in lines))
        return list(islice(filter(None, chain.from_iterable(rounds)), count))

    def empty(self) -> Iterator[Due]:
        lines = [line for turns in self._turns.values() for line in turns.values()]
        for turns in self._turns.values():
            turns.clear()
        self._length = 0
        return (due for line in lines for part in line for due in part)

    def _part(self, due: Due) -> deque[Due]:
        turns = self._turns[due.priority]
        if due.producer not in turns:
            turns[due.producer] = _Line(deque(), deque())
        return turns[due.producer][due.size > SMALL_BYTES]
