"""Child processes for computations that can take long. Unlike a thread, a process can be stopped at a time limit."""

import asyncio
import atexit
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar, cast

from prometheus_client import Counter

from postroom.errors import PostroomError
from postroom.results import Reason, Refusal

T = TypeVar("T")
_Answer = tuple[str | list[Reason] | None, Any, float]
"""It holds an error's description or a refusal's reasons, then the result, then the CPU seconds used."""

# Each worker takes about 90 MiB. With two, one owner's costly work leaves a worker for the others.
POOL_SIZE = 2

JOBS = Counter("postroom_worker_jobs", "Computations that ran in a worker process", ["result"])
for _result in ("done", "timeout", "failed"):
    JOBS.labels(_result)


class TimeLimitError(Exception):
    """The computation used up its CPU time, and was stopped."""


class WorkerError(PostroomError):
    """The computation raised, or its process died. The message names a class and a place, and never any content."""


class Worker:
    """One child process, which starts on demand and ends by itself when it is idle or its parent has gone."""

    def __init__(self) -> None:
        self.cpu_seconds = 0.0
        """The total of all computations so far."""
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        # The event loop's default executor would not do, because its few threads also resolve host names.
        self._thread = ThreadPoolExecutor(1)
        atexit.register(self._stop)

    def call(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        """Runs the function and blocks. `seconds` limits CPU time, so a busy machine does not change the outcome.

        The function, its arguments and its result are pickled. A `Refusal` is raised again here, and any other
        exception becomes a `WorkerError`.
        """
        job = pickle.dumps((seconds, function, arguments))
        with self._lock:
            try:
                error, result, used = self._exchange(job, seconds)
            except WorkerError:
                # The process may just have exited for being idle, or been killed for another reason than this job.
                error, result, used = self._exchange(job, seconds)
            self.cpu_seconds += used
        JOBS.labels("failed" if isinstance(error, str) else "done").inc()
        if error is not None:
            raise WorkerError(error) if isinstance(error, str) else Refusal(error)
        return cast(T, result)

    async def run(self, seconds: float, function: Callable[..., T], *arguments: object) -> T:
        """Works like `call`, but does not block the event loop."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self.call, seconds, function, *arguments)

    def _exchange(self, job: bytes, seconds: float) -> _Answer:
        process = self._process = self._process or _start()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(len(job).to_bytes(8))
            process.stdin.write(job)
            process.stdin.flush()
            return cast(_Answer, pickle.load(process.stdout))
        except (OSError, EOFError, pickle.UnpicklingError):
            self._stop()
        if process.returncode == -signal.SIGPROF:
            JOBS.labels("timeout").inc()
            self.cpu_seconds += seconds
            raise TimeLimitError
        raise WorkerError(f"the worker process ended with status {process.returncode}")

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:
                process.kill()
            process.wait()


def _start() -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "postroom_core.runtime.worker_main"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # A traceback or a library's warning could quote the content.
        stderr=subprocess.DEVNULL,
        # It needs no settings, and so gets no secrets.
        env={name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_", "LC_", "LANG"))},
        # A terminal's Ctrl-C is for the parent, which still needs the worker while it drains.
        start_new_session=True,
    )
    # Without this, a process that exits for being idle would stay a zombie until the next job.
    threading.Thread(target=process.wait, daemon=True).start()
    return process


class WorkerPool:
    """Lends workers out. An owner, such as a producer's lane, has one worker at a time, and owners take turns."""

    def __init__(self, size: int) -> None:
        self._idle = [Worker() for _ in range(size)]
        self._busy: set[Hashable] = set()
        self._waiting: dict[Hashable, list[asyncio.Future[Worker]]] = {}

    @asynccontextmanager
    async def lease(self, owner: Hashable) -> AsyncIterator[Worker]:
        turn: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(owner, []).append(turn)
        self._hand_out()
        try:
            yield await turn
        finally:
            if not turn.cancelled():
                self._idle.append(turn.result())
                self._busy.remove(owner)
                if owner in self._waiting:
                    self._waiting[owner] = self._waiting.pop(owner)
                self._hand_out()

    def _hand_out(self) -> None:
        for owner, turns in list(self._waiting.items()):
            while turns and self._idle and owner not in self._busy:
                if not (turn := turns.pop(0)).cancelled():
                    self._busy.add(owner)
                    # The most recently used worker is the most likely to be still running.
                    turn.set_result(self._idle.pop())
            if not turns:
                del self._waiting[owner]


WORKERS = WorkerPool(POOL_SIZE)
"""All roles of a process share this pool, so running several roles does not multiply the memory."""
