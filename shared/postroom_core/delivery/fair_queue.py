"""Orders one account's due deliveries by priority. Within a priority, the producers take turns."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from postroom_core.delivery.model import SMALL_DELIVERY_BYTES, Priority
from postroom_core.delivery.queues import ANNOUNCE_WINDOW, DueDelivery

# While this replica is busy, it collects hints for deliveries that other replicas have already sent. This bounds them.
MAX_QUEUE_LENGTH = 2 * ANNOUNCE_WINDOW


class _ProducerQueue(NamedTuple):
    """One producer's deliveries at one priority. Small ones are kept apart, to pass large ones that wait for memory."""

    small: deque[DueDelivery]
    large: deque[DueDelivery]


class FairQueue:
    def __init__(self) -> None:
        self._by_priority: dict[int, OrderedDict[str, _ProducerQueue]] = {
            priority: OrderedDict() for priority in Priority
        }
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def has_waiting(self, priority: int, producer: str | None = None) -> bool:
        return bool(self._by_priority[priority]) if producer is None else producer in self._by_priority[priority]

    def count(self, priority: int) -> int:
        return sum(len(part) for queue in self._by_priority[priority].values() for part in queue)

    def add(self, due: DueDelivery) -> bool:
        """Returns False if the delivery's queue is full."""
        part = self._deque_for(due)
        if len(part) >= MAX_QUEUE_LENGTH:
            return False
        # The poller keeps offering a queue's oldest delivery as a probe, which must not send it to the back.
        (part.appendleft if part and due.id <= part[0].id else part.append)(due)
        self._length += 1
        return True

    def put_back(self, due: DueDelivery) -> None:
        """Returns a delivery to the front of its queue, and gives its producer the next turn."""
        self._deque_for(due).appendleft(due)
        self._by_priority[due.priority].move_to_end(due.producer, last=False)
        self._length += 1

    def take(self, priority: Priority, may_start: Callable[[DueDelivery], bool]) -> DueDelivery | None:
        """Removes the oldest delivery that may start, from the next producer that has one."""
        by_producer = self._by_priority[priority]
        for producer, queue in by_producer.items():
            if parts := [part for part in queue if part and may_start(part[0])]:
                due = min(parts, key=lambda part: part[0].id).popleft()
                if any(queue):
                    by_producer.move_to_end(producer)
                else:
                    del by_producer[producer]
                self._length -= 1
                return due
        return None

    def peek(self, count: int) -> list[DueDelivery]:
        """Returns the next small deliveries of the most urgent priority that is waiting, without removing them."""
        queues = next((list(by_producer.values()) for by_producer in self._by_priority.values() if by_producer), [])
        rounds = zip_longest(*(queue.small for queue in queues))
        return list(islice(filter(None, chain.from_iterable(rounds)), count))

    def drain(self) -> Iterator[DueDelivery]:
        queues = [queue for by_producer in self._by_priority.values() for queue in by_producer.values()]
        for by_producer in self._by_priority.values():
            by_producer.clear()
        self._length = 0
        return (due for queue in queues for part in queue for due in part)

    def _deque_for(self, due: DueDelivery) -> deque[DueDelivery]:
        by_producer = self._by_priority[due.priority]
        if due.producer not in by_producer:
            by_producer[due.producer] = _ProducerQueue(deque(), deque())
        return by_producer[due.producer][due.size > SMALL_DELIVERY_BYTES]
