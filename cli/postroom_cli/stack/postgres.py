"""A local PostgreSQL."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from postroom_cli.stack.ports import LOOPBACK, free_port
from postroom_cli.stack.process import Process, Server
from postroom_cli.stack.programs import StackError

USER = "postroom"


def _account() -> tuple[int, int] | None:
    """Returns the user and group of `nobody` under root, because PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return None
    nobody = pwd.getpwnam("nobody")
    return nobody.pw_uid, nobody.pw_gid


class Postgres(Server):
    def __init__(
        self,
        programs: Path,
        directory: Path,
        password: str,
        port: int | None = None,
        options: Mapping[str, object] | None = None,
    ) -> None:
        # SIGINT is PostgreSQL's fast shutdown; SIGTERM would wait for every client to leave.
        super().__init__(programs, directory, Process("PostgreSQL", directory, signal.SIGINT))
        self.port = free_port(port)
        self.url = f"postgresql://{USER}:{password}@{LOOPBACK}:{self.port}/postgres"
        self._password = password
        self._options = options or {}
        self._data = self.directory / "data"
        self._account = _account()

    def _path_from_inside(self, folder: Path) -> str:
        """`nobody` may be barred from the folders above, such as /root, but not from its working directory."""
        return "/proc/self/cwd" if self._account and sys.platform == "linux" else str(folder)

    def _create_cluster(self) -> None:
        draft = self.directory / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        if self._account:
            os.chown(draft, *self._account)
        inside = self._path_from_inside(draft)
        self._run(draft, "initdb", f"--username={USER}", "--encoding=UTF8", "--no-locale", "--no-sync", "-D", inside)
        # Set this way, the password is never in a file or on a command line.
        set_password = f"ALTER ROLE {USER} PASSWORD '{self._password}'"
        self._run(draft, "postgres", "--single", "--exit_on_error=on", "-D", inside, "postgres", stdin=set_password)
        (draft / "pg_hba.conf").write_text(f"host all all {LOOPBACK}/32 scram-sha-256\n")
        draft.rename(self._data)

    def _run(self, folder: Path, program: str, *arguments: str, stdin: str = "") -> None:
        user, group = self._account or (None, None)
        try:
            subprocess.run(
                [self.programs / "bin" / program, *arguments],
                input=stdin,
                env=self._environ(),
                cwd=folder,
                user=user,
                group=group,
                extra_groups=[] if self._account else None,
                capture_output=True,
                text=True,
                check=True,
            )
        except PermissionError:
            raise StackError(f"PostgreSQL's user may not run {self.programs}; set POSTROOM_CACHE_DIR") from None
        except subprocess.CalledProcessError as failed:
            raise StackError(f"could not create a database in {self.directory}: {failed.stderr.strip()}") from None

    def launch(self) -> None:
        if not self._data.exists():
            self._create_cluster()
        options = {"listen_addresses": LOOPBACK, "port": self.port, "unix_socket_directories": "", **self._options}
        command: list[str | Path] = [self.programs / "bin/postgres", "-D", self._path_from_inside(self._data)]
        flags = [f"--{name}={value}" for name, value in options.items()]
        self.process.end_leftover()
        # After a reboot this file may name an unrelated process, and PostgreSQL would refuse to start.
        (self._data / "postmaster.pid").unlink(missing_ok=True)
        self.process.launch([*command, *flags], self._environ(), self._data, self._account)

    def is_ready(self) -> bool:
        try:
            return "ready" in (self._data / "postmaster.pid").read_text().split()[-1:]
        except FileNotFoundError:
            return False
