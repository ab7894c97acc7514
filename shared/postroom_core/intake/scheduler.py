"""Forms commands into groups that share a transaction, in such a way that large or costly commands delay no others.

A message is one request or broker message. A command is costly if it must be rendered in a worker process.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from postroom.enums import Lane
from postroom.results import Reason
from postroom_core.intake.command import Command
from postroom_core.runtime.byte_limit import SMALL_INPUT_BYTES
from postroom_core.runtime.database import is_outage
from postroom_core.runtime.group_commit import GroupCommitter, bisect_failures
from postroom_core.runtime.worker import WORKERS, Worker
from postroom_core.templates.render_worker import NeedsWorkerError

R = TypeVar("R")

# A group is full at 600 commands, or at about 1 MB of JSON, which can decode to 30 times as much.
GROUP_WEIGHT = 600
BYTES_PER_WEIGHT = 2048
SMALL_ARRAY = 25
# This limit covers all commands of an array. RabbitMQ takes back a message that is unacknowledged after 30 minutes.
ARRAY_RENDER_SECONDS = 300.0


class StoppingError(ConnectionAbortedError):
    """The process is stopping before the commands' turn has come. It counts as an outage, so the caller retries."""


class CommandScheduler(Generic[R]):
    """Each lane has two queues of groups, in which producers take turns: one for small messages and one for the rest.

    `work` answers a group in one transaction. Its answer is None for a command that did not fit into the group, and
    `NeedsWorkerError` for one that needs a worker process first. A producer has a worker for each lane, so that its
    urgent mail does not wait behind its own bulk mail.
    """

    def __init__(
        self,
        work: Callable[[Sequence[Command]], Awaitable[Sequence[R | NeedsWorkerError | None]]],
        stopping: asyncio.Event,
    ) -> None:
        self._work = work
        self._stopping = stopping
        self._small = {lane: GroupCommitter(self._work_on_group, limit=GROUP_WEIGHT) for lane in Lane}
        self._large = {lane: GroupCommitter(self._work_on_group, limit=GROUP_WEIGHT) for lane in Lane}
        self._costly_arrays: WeakValueDictionary[tuple[str, Lane], asyncio.Lock] = WeakValueDictionary()
        self.slow_messages: Counter[Lane] = Counter()
        """Counts the messages in progress that the queue for small messages could not finish."""

    async def run(self, commands: Sequence[Command], answers: dict[Command, R | Exception]) -> None:
        """Fills in `answers` for the commands of one message that have no answer yet. It raises only for an outage."""
        waiting = [command for command in commands if command not in answers]
        if not waiting:
            return
        lane = waiting[0].lane
        costly: deque[Command] = deque()
        if len(waiting) <= SMALL_ARRAY and _size(waiting) <= SMALL_INPUT_BYTES:
            waiting = await self._submit(self._small[lane], waiting, answers, costly)
        if waiting or costly:
            self.slow_messages[lane] += 1
            try:
                await self._run_in_slices(waiting, answers, costly)
                # A producer's long arrays run one at a time, or a crash would leave them all half done.
                lock = self._costly_arrays.setdefault((commands[0].producer, lane), asyncio.Lock())
                async with lock if len(costly) > SMALL_ARRAY else nullcontext():
                    await self._run_costly(costly, answers)
            finally:
                self.slow_messages[lane] -= 1

    async def _run_in_slices(
        self, commands: Sequence[Command], answers: dict[Command, R | Exception], costly: deque[Command]
    ) -> None:
        waiting, limit = deque(commands), GROUP_WEIGHT
        while waiting:
            part = _take_slice(waiting, limit)
            left = await self._submit(self._large[part[0].lane], part, answers, costly)
            waiting.extendleft(reversed(left))
            # Commands that do not fit are decoded for nothing, so offer about as many as fitted last time.
            limit = len(part) - len(left) + 1 if left else 2 * limit

    async def _run_costly(self, costly: deque[Command], answers: dict[Command, R | Exception]) -> None:
        spent = 0.0
        while costly:
            command = costly.popleft()
            if spent >= ARRAY_RENDER_SECONDS:
                problem = f"the commands before it in its array took {ARRAY_RENDER_SECONDS:g} seconds to render"
                command.decoded.add_flaw(Reason(code="render_timeout", field=None, message=problem))
            # Lease the worker for one command at a time, so that other producers get turns during a long array.
            async with WORKERS.lease((command.producer, command.lane)) as worker:
                if self._stopping.is_set() and not answers:
                    raise StoppingError
                before = worker.cpu_seconds
                needed_worker = await self._run_with_worker(command, worker, answers)
                spent += worker.cpu_seconds - before
            if not needed_worker and not command.decoded.flaws:
                # An earlier command cached what this one needed, such as a compiled template, so retry the rest too.
                rest, costly = costly, deque()
                await self._run_in_slices(rest, answers, costly)
            command.decoded.forget()

    async def _run_with_worker(self, command: Command, worker: Worker, answers: dict[Command, R | Exception]) -> bool:
        """Returns whether the worker was needed."""
        needed = False
        try:
            while isinstance(answer := (await self._work([command]))[0], NeedsWorkerError):
                needed = True
                await answer.compute(worker)
            assert answer is not None, "the first command of a group always fits"
            answers[command] = answer
        except Exception as error:
            if is_outage(error):
                raise
            answers[command] = error
        finally:
            command.worker_results.clear()
        return needed

    async def _submit(
        self,
        committer: GroupCommitter[Sequence[Command], list[R | Exception | None]],
        commands: Sequence[Command],
        answers: dict[Command, R | Exception],
        costly: deque[Command],
    ) -> list[Command]:
        """Returns the commands that did not fit into the group."""
        weight = len(commands) + _size(commands) // BYTES_PER_WEIGHT
        left, outage = [], None
        for command, answer in zip(
            commands, await committer.submit(commands, weight, commands[0].producer), strict=True
        ):
            if answer is None:
                left.append(command)
            elif isinstance(answer, NeedsWorkerError):
                costly.append(command)
            elif isinstance(answer, Exception) and is_outage(answer):
                outage = answer
            else:
                answers[command] = answer
        if outage:
            raise outage
        return left

    async def _work_on_group(self, parts: Sequence[Sequence[Command]]) -> list[list[R | Exception | None]]:
        commands = _interleave_producers([command for part in parts for command in part])
        answers = dict(zip(commands, await bisect_failures(self._work, commands), strict=True))
        for command in commands:
            command.decoded.forget()
        return [[answers[command] for command in part] for part in parts]


def _size(commands: Sequence[Command]) -> int:
    return sum(command.decoded.size for command in commands)


def _take_slice(waiting: deque[Command], limit: int) -> list[Command]:
    part: list[Command] = []
    room = float(GROUP_WEIGHT)
    while waiting and len(part) < limit:
        room -= 1 + waiting[0].decoded.size / BYTES_PER_WEIGHT
        if part and room < 0:
            break
        part.append(waiting.popleft())
    return part


def _interleave_producers(commands: Sequence[Command]) -> list[Command]:
    """Lets producers take turns, because a group that fills up leaves out the commands at its end."""
    seen: Counter[str] = Counter()

    def rank(command: Command) -> int:
        seen[command.producer] += 1
        return seen[command.producer]

    return sorted(commands, key=rank)
