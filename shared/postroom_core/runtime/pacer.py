"""Lets long computations share the event loop with urgent work."""

import asyncio
import time
from collections.abc import Generator
from typing import TypeVar, cast
from weakref import WeakKeyDictionary

T = TypeVar("T")

Steps = Generator[None, None, T]
"""A computation that yields wherever it may be interrupted."""

SLICE_SECONDS = 0.003
# An urgent mail needs dozens of passes of the event loop. So after a step this long, the pause lasts several passes.
LONG_STEP_SECONDS = 0.01
# Only megabytes of input make a step this long. More may be arriving, with an urgent command queued behind it.
HUGE_STEP_SECONDS = 0.03
LONGEST_WAIT_FOR_IDLE_SECONDS = 0.3

_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


class Pacer:
    """Create one before a loop that uses much CPU, and call `pause` in each iteration."""

    def __init__(self) -> None:
        self._resume()

    def _resume(self) -> None:
        self._slice_ends = time.monotonic() + SLICE_SECONDS
        self._cpu_seconds = time.thread_time()

    async def pause(self) -> None:
        """Returns at once until the time slice is used up, so short work is never delayed."""
        if time.monotonic() < self._slice_ends:
            return
        # This measures CPU time. By the clock, ordinary steps would look long on a busy machine and cause sleeps.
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
            return cast(T, end.value)
        await pacer.pause()


def run_at_once(steps: Steps[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return cast(T, end.value)
