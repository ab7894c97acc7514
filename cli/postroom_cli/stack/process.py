"""Child processes that log to a file and never outlive their parent, and the base class of the local servers."""

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Self

from postroom_cli.stack.programs import StackError

START_SECONDS = 120
POLL_SECONDS = 0.05
_SUPERVISOR = Path(__file__).with_name("supervisor.py")


def try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Process:
    """Keeps NAME.log and NAME.pid in `directory`. The program holds a lock on NAME.pid for as long as it lives."""

    def __init__(self, name: str, directory: Path, stop_signal: int = signal.SIGTERM, stop_seconds: int = 30) -> None:
        self.name = name
        self.log = directory / f"{name.lower()}.log"
        self._pid_file = directory / f"{name.lower()}.pid"
        self._stop_signal = stop_signal
        self._stop_seconds = stop_seconds
        self._supervisor: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._supervisor is not None and self._supervisor.poll() is None

    @property
    def pid(self) -> int:
        return int(self._pid_file.read_text())

    def launch(
        self,
        command: Sequence[str | Path],
        environ: Mapping[str, str],
        cwd: Path | None = None,
        account: tuple[int, int] | None = None,
    ) -> None:
        self.stop()
        self.end_leftover()
        with self._pid_file.open("w") as lock, self.log.open("a") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            spec = {
                "command": [str(part) for part in command],
                "account": account,
                "lock": lock.fileno(),
                "stop_signal": self._stop_signal,
                "stop_seconds": self._stop_seconds,
            }
            # A new session keeps a terminal's Ctrl-C from reaching it, so the parent can stop the servers in order.
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", _SUPERVISOR, json.dumps(spec)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environ,
                cwd=cwd,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )

    def end_leftover(self) -> None:
        """Ends a program that a killed parent left running. The lock proves that the recorded id is still its own."""
        if not self._pid_file.exists():
            return
        with self._pid_file.open() as lock:
            for next_signal in (self._stop_signal, signal.SIGKILL):
                if try_lock(lock):
                    return
                with contextlib.suppress(ProcessLookupError, ValueError):
                    os.killpg(self.pid, next_signal)
                deadline = time.monotonic() + self._stop_seconds
                while not try_lock(lock) and time.monotonic() < deadline:
                    time.sleep(POLL_SECONDS)
            if not try_lock(lock):
                raise StackError(f"{self.name} from an earlier run still holds {self._pid_file}; end it and try again")

    def check(self) -> None:
        if not self.running:
            last_lines = self.log.read_text(errors="replace").strip().splitlines()[-8:]
            raise StackError("\n  ".join([f"{self.name} stopped; the end of {self.log} says:", *last_lines]))

    def wait_until(self, ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            self.check()
            if time.monotonic() > deadline:
                raise StackError(f"{self.name} was not ready after {START_SECONDS} s; see {self.log}")
            time.sleep(POLL_SECONDS)
        self.check()

    def stop(self) -> None:
        if self._supervisor and self._supervisor.stdin:
            self._supervisor.stdin.close()
            self._supervisor.wait()

    def kill(self) -> None:
        """Simulates a crash: the program can neither flush its data nor close its connections."""
        os.killpg(self.pid, signal.SIGKILL)
        self.stop()


class Server(ABC):
    """A local server, which keeps its ports and its data across restarts. Every method blocks."""

    def __init__(self, programs: Path, directory: Path, process: Process) -> None:
        self.programs = programs
        self.directory = directory.absolute()
        self.process = process
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        # This must happen before ports are chosen, so that those of an earlier run are free again.
        process.end_leftover()

    def _environ(self, **variables: object) -> dict[str, str]:
        """Nothing is inherited: the user's PG*, RABBITMQ_* and MP_* variables are meant for other servers."""
        common = {"PATH": f"{self.programs / 'bin'}:{os.defpath}", "HOME": self.directory, "LANG": "C.UTF-8"}
        return {name: str(value) for name, value in (common | variables).items()}

    @abstractmethod
    def launch(self) -> None:
        """Starts without waiting, so that several servers can boot side by side."""

    @abstractmethod
    def is_ready(self) -> bool: ...

    def wait_until_ready(self) -> None:
        self.process.wait_until(self.is_ready)

    def start(self) -> None:
        if not self.process.running:
            self.launch()
        self.wait_until_ready()

    def stop(self) -> None:
        self.process.stop()

    def restart(self) -> None:
        self.stop()
        self.start()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
