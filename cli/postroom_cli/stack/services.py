"""`postroom run all` as a child process."""

import sys
from collections.abc import Mapping
from pathlib import Path

import httpx

from postroom_cli.stack.ports import LOOPBACK
from postroom_cli.stack.process import Process
from postroom_cli.stack.server import Server


class Services(Server):
    environ: Mapping[str, str]
    """Set before the start; it has to name POSTROOM_METRICS_PORT."""

    def __init__(self, programs: Path, directory: Path) -> None:
        super().__init__(programs, directory, Process("Postroom", directory))

    def launch(self) -> None:
        # -P, or a folder named like one of our packages would be imported from the working directory.
        self.process.launch([sys.executable, "-P", "-m", "postroom_cli", "run", "all"], self.environ)

    def is_ready(self) -> bool:
        url = f"http://{LOOPBACK}:{self.environ['POSTROOM_METRICS_PORT']}/readyz"
        try:
            # Plain HTTP; loading certificates for each look would take longer than the pause between two.
            return httpx.get(url, trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False
