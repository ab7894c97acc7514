"""Lets long computations share the event loop with urgent work."""

import asyncio
import time
from collections.abc import Generator
from typing import TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

Steps = Generator[None, None, T]
"""A computation that yields wherever it may be interrupted."""

SLICE_SECONDS = 0.003
# An urgent mail needs dozens of passes of the loop. After a step this long, one pass for each step would be too few.
LONG_STEP_SECONDS = 0.01
# Only megabytes of input make a step this long. More of them may be on their way in, with an urgent command behind.
HUGE_STEP_SECONDS = 0.03
LONGEST_WAIT_FOR_IDLE_SECONDS = 0.3

_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


class Pacer:
    """Make one where a loop of computation begins, and call `pause` in each round."""

    def __init__(self) -> None:
        self._resume()

    def _resume(self) -> None:
        self._slice_ends = time.monotonic() + SLICE_SECONDS
        self._cpu_seconds = time.thread_time()

    async def pause(self) -> None:
        """It returns at once while the computation has been short, so small work is never delayed."""
        if time.monotonic() < self._slice_ends:
            return
        # CPU time, since on a busy machine ordinary steps would otherwise look long, and be followed by sleep.
        worked = time.thread_time() - self._cpu_seconds
        if worked >= HUGE_STEP_SECONDS:
            await _wait_until_idle()
        # Computations resume one at a time. Otherwise each would run during the pause of the others.
        async with _turns.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            await asyncio.sleep(0 if worked < LONG_STEP_SECONDS else min(worked / 2, 0.05))
        self._resume()


async def _wait_until_idle() -> None:
    deadline = time.monotonic() + LONGEST_WAIT_FOR_IDLE_SECONDS
    while time.monotonic() < deadline:
        used = time.thread_time()
        await asyncio.sleep(LONG_STEP_SECONDS)
        if time.thread_time() - used < LONG_STEP_SECONDS / 5:
            return


async def run_paced(steps: Steps[T]) -> T:
    pacer = Pacer()
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result
        await pacer.pause()


def run_at_once(steps: Steps[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result
