"""Estimates how long rendering takes, and moves slow rendering to a worker process.

Rendering is first tried inline, on the event loop, where the caller often holds a connection or a lock. A slow step
raises `NeedsWorkerError`. The caller then releases what it holds, has a worker compute that step, and tries again.

The estimates were measured on the slowest input of each kind. They depend on the text alone, so the same request
always takes the same path.
"""

from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from postroom.results import Refusal
from postroom_core.runtime.worker import WORKERS, TimeLimitError, Worker

T = TypeVar("T")

# Ordinary Markdown or HTML at the size limit takes up to about 2 seconds.
RENDER_SECONDS = 5.0
# Every active version once compiled within RENDER_SECONDS. The margin keeps its mail going on a slower machine.
COMPILE_SECONDS = 60.0
# Work with a higher estimate goes to a worker. Compiling may take longer, because it is not repeated for each mail.
INLINE_MICROSECONDS = 20_000
INLINE_COMPILE_MICROSECONDS = 100_000

# After each `[` the parser searches ahead for the end of a link, at every level of nesting.
_MARKDOWN_WEIGHTS = {"[": 50, "\n": 30} | dict.fromkeys("*_~`", 25) | dict.fromkeys("!#$%&+-:<=>@\\]^{}", 4)
_TIMED_OUT = object()


def markdown_microseconds(source: str) -> int:
    cost = len(source) // 3 + sum(source.count(character) * weight for character, weight in _MARKDOWN_WEIGHTS.items())
    cost += source.count("\r") * _MARKDOWN_WEIGHTS["\n"]
    if "|" in source and cost <= INLINE_COMPILE_MICROSECONDS:
        # The parser pads the short rows of a table with empty cells.
        lines = source.splitlines()
        cost += 20 * len(lines) * max(line.count("|") for line in lines)
    if "]:" in source:
        # One long link definition can be used any number of times.
        cost += source.count("[") * len(source) // 20
    return cost


def html_microseconds(html: str) -> int:
    return len(html) // 10 + 6 * html.count("<") + 2 * html.count("=") + html.count("&")


def timeout_message() -> str:
    return f"takes more than {RENDER_SECONDS:g} seconds to render; make it shorter or simpler"


class WorkerResults:
    """Holds the results that workers have computed for one command or one notification."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._results

    def get(self, key: Hashable, field: str, call: Callable[[], T], seconds: float | None = None) -> T:
        """Raises `NeedsWorkerError` until a worker has computed the call, and `Refusal` if it timed out."""
        if key not in self._results:
            raise NeedsWorkerError(self._results, key, seconds or RENDER_SECONDS, call)
        if self._results[key] is _TIMED_OUT:
            raise Refusal.because("render_timeout", field, timeout_message())
        return cast(T, self._results[key])

    def clear(self) -> None:
        self._results.clear()


@dataclass(eq=False, repr=False)
class NeedsWorkerError(Exception):
    """A step is too slow for the event loop. Call `compute`, and then try again with the same `WorkerResults`."""

    _results: dict[Hashable, Any]
    _key: Hashable
    _seconds: float
    _call: Callable[[], object]

    async def compute(self, worker: Worker) -> None:
        try:
            self._results[self._key] = await worker.run(self._seconds, self._call)
        except TimeLimitError:
            self._results[self._key] = _TIMED_OUT


async def retry_with_worker(owner: Hashable, results: WorkerResults, attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats `attempt`, which renders with `results`, until a worker has computed every step that it needs."""
    with suppress(NeedsWorkerError):
        return await attempt()
    # The worker stays leased until the results have been used, which limits how many results are in memory.
    async with WORKERS.lease(owner) as worker:
        try:
            while True:
                try:
                    return await attempt()
                except NeedsWorkerError as needed:
                    await needed.compute(worker)
        finally:
            results.clear()
