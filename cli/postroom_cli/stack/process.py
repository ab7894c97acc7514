"""A child process that logs to a file and never outlives its owner."""

import contextlib
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from postroom_cli.stack.programs import StackError

START_SECONDS = 120
POLL_SECONDS = 0.05
_TETHER = Path(__file__).with_name("tether.py")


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
        self._tether: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._tether is not None and self._tether.poll() is None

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
            order = {
                "command": [str(part) for part in command],
                "account": account,
                "lock": lock.fileno(),
                "stop_signal": self._stop_signal,
                "stop_seconds": self._stop_seconds,
            }
            # Its own session keeps a terminal's Ctrl-C away, so that the owner can stop things in order.
            self._tether = subprocess.Popen(
                [sys.executable, "-I", "-S", _TETHER, json.dumps(order)],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=environ,
                cwd=cwd,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )

    def end_leftover(self) -> None:
        """Ends what a killed owner left. The lock shows that the recorded id is still that program's group."""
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
        if self._tether and self._tether.stdin:
            self._tether.stdin.close()
            self._tether.wait()

    def kill(self) -> None:
        """A crash: no chance to flush or say goodbye."""
        os.killpg(self.pid, signal.SIGKILL)
        self.stop()
