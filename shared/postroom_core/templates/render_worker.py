"""Moves long rendering to a worker process.

Rendering is tried on the event loop, often with a connection or a lock in hand. Where it would take long it raises
`NeedsWorkerError`. The caller lets go of what it holds, has a worker compute that part, and tries again.
"""

from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar

from postroom.results import Refusal
from postroom_core.runtime.worker import WORKERS, TimeLimitError, Worker

T = TypeVar("T")

# Ordinary Markdown or HTML at the size limit takes up to about 2 seconds.
RENDER_SECONDS = 5.0
# Activation has held the version to the limit above. Mail must not fail because a slower machine compiles it.
COMPILE_SECONDS = 60.0

_TIMED_OUT = object()


def too_slow() -> str:
    return f"takes more than {RENDER_SECONDS:g} seconds to render; make it shorter or simpler"


class WorkerResults:
    """What workers have computed for one command, or for one notification."""

    __slots__ = ("_results",)

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._results

    def get(
        self, key: Hashable, field: str, function: Callable[..., T], *arguments: object, seconds: float | None = None
    ) -> T:
        """Raises `NeedsWorkerError` until a worker has computed the call, and `Refusal` if it timed out."""
        if key not in self._results:
            raise NeedsWorkerError(self._results, key, seconds or RENDER_SECONDS, function, arguments)
        if self._results[key] is _TIMED_OUT:
            raise Refusal.because("render_timeout", field, too_slow())
        result: T = self._results[key]
        return result

    def clear(self) -> None:
        self._results.clear()


class NeedsWorkerError(Exception):
    """Call `compute`, and then try again with the same `WorkerResults`."""

    def __init__(
        self,
        results: dict[Hashable, Any],
        key: Hashable,
        seconds: float,
        function: Callable[..., object],
        arguments: tuple[object, ...],
    ) -> None:
        self._results = results
        self._key = key
        self._seconds = seconds
        self._function = function
        self._arguments = arguments

    async def compute(self, worker: Worker) -> None:
        try:
            self._results[self._key] = await worker.run(self._seconds, self._function, *self._arguments)
        except TimeLimitError:
            self._results[self._key] = _TIMED_OUT


async def retry_with_worker(owner: Hashable, renderings: WorkerResults, attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats `attempt`, which renders with `renderings`, until a worker has computed all that it needs."""
    with suppress(NeedsWorkerError):
        return await attempt()
    # The lease lasts until the results have been used, which bounds how many are in memory.
    async with WORKERS.lease(owner) as worker:
        try:
            while True:
                try:
                    return await attempt()
                except NeedsWorkerError as costly:
                    await costly.compute(worker)
        finally:
            renderings.clear()
