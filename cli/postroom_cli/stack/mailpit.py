"""A local Mailpit: an SMTP server that delivers nothing, with a web page of what it was given."""

from pathlib import Path

from postroom_cli.stack.ports import LOOPBACK, free_port, is_listening
from postroom_cli.stack.process import Process
from postroom_cli.stack.server import Server


class Mailpit(Server):
    def __init__(
        self, programs: Path, directory: Path, smtp_port: int | None = None, web_port: int | None = None
    ) -> None:
        super().__init__(programs, directory, Process("Mailpit", directory))
        self.smtp_port = free_port(smtp_port)
        self.web_port = free_port(web_port)
        self.url = f"http://{LOOPBACK}:{self.web_port}"

    def launch(self) -> None:
        command: list[str | Path] = [
            self.programs / "bin/mailpit",
            f"--smtp={LOOPBACK}:{self.smtp_port}",
            f"--listen={LOOPBACK}:{self.web_port}",
            "--database=mail.db",
            "--disable-version-check",
            "--smtp-disable-rdns",
        ]
        self.process.launch(command, self._environ(), self.directory)

    def is_ready(self) -> bool:
        return is_listening(self.smtp_port) and is_listening(self.web_port)
