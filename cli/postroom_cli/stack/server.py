"""What the local servers have in common."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

from postroom_cli.stack.process import Process


class Server(ABC):
    """Keeps its ports and its data across stop and start. Every method blocks."""

    def __init__(self, programs: Path, directory: Path, process: Process) -> None:
        self.programs = programs
        self.directory = directory.absolute()
        self.process = process
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Before ports are chosen, so that those of an earlier run are free again.
        process.end_leftover()

    def _environ(self, **own: object) -> dict[str, str]:
        """Nothing is inherited: the user's PG*, RABBITMQ_* and MP_* variables are meant for other servers."""
        common = {"PATH": f"{self.programs / 'bin'}:{os.defpath}", "HOME": self.directory, "LANG": "C.UTF-8"}
        return {name: str(value) for name, value in (common | own).items()}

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
