"""The whole system on one machine."""

import os
from pathlib import Path

from postroom_cli.stack.mailpit import Mailpit
from postroom_cli.stack.ports import LOOPBACK, free_port
from postroom_cli.stack.postgres import Postgres
from postroom_cli.stack.rabbitmq import RabbitMQ
from postroom_cli.stack.services import Services
from postroom_cli.stack.workspace import Workspace
from postroom_core.runtime.settings import NetworkSettings

_MAILPIT_PORTS = {"mailpit_smtp_port": 1025, "mailpit_web_port": 8025}
_SERVICE_PORTS = ("api_port", "webhooks_port", "smtp_port", "metrics_port")


class LocalStack:
    """Chooses the ports, those of the last run where it can, and writes the settings. It starts nothing."""

    def __init__(self, programs: Path, workspace: Workspace) -> None:
        asked = NetworkSettings.read(os.environ)
        directory, memory = workspace.directory, workspace.memory
        # PostgreSQL and RabbitMQ get unusual ports, so that the machine's own can be started later.
        wanted = _MAILPIT_PORTS | asked.model_dump(include={*_SERVICE_PORTS}) | memory.ports
        wanted |= asked.model_dump(include={*_SERVICE_PORTS}, exclude_unset=True)

        self.services = Services(programs, directory / "services")
        self.postgres = Postgres(programs, directory / "postgres", memory.password, wanted.get("postgres_port"))
        self.rabbitmq = RabbitMQ(programs, directory / "rabbitmq", memory.password, wanted.get("rabbitmq_port"))
        self.mailpit = Mailpit(programs, directory / "mailpit", wanted["mailpit_smtp_port"], wanted["mailpit_web_port"])
        self.servers = (self.mailpit, self.postgres, self.rabbitmq)

        ports = {name: free_port(wanted[name]) for name in _SERVICE_PORTS}
        memory.ports = ports | {
            "postgres_port": self.postgres.port,
            "rabbitmq_port": self.rabbitmq.port,
            "mailpit_smtp_port": self.mailpit.smtp_port,
            "mailpit_web_port": self.mailpit.web_port,
        }
        self.api_url = f"http://{LOOPBACK}:{ports['api_port']}"
        self.webhooks_url = f"http://{LOOPBACK}:{ports['webhooks_port']}"
        self.metrics_url = f"http://{LOOPBACK}:{ports['metrics_port']}/metrics"
        # A tunnel's address is kept. One on loopback comes from an earlier run's env file, and may be stale.
        tunnel = asked.public_url if LOOPBACK not in (asked.public_url or "") else None
        variables = {
            "POSTROOM_DATABASE_URL": self.postgres.url,
            "POSTROOM_BROKER_URL": self.rabbitmq.url,
            "POSTROOM_SECRET_KEYS": memory.secret_key,
            "POSTROOM_PUBLIC_URL": tunnel or self.webhooks_url,
            "POSTROOM_HOST": LOOPBACK,
            **{f"POSTROOM_{name.upper()}": str(port) for name, port in ports.items()},
            "MAILPIT_URL": self.mailpit.url,
            "MAILPIT_SMTP_PORT": str(self.mailpit.smtp_port),
        }
        self.environ = self.services.environ = os.environ | variables
        workspace.remember()
        workspace.write_env(variables)

    def stop(self) -> None:
        """The services first, as they need the servers to drain."""
        for part in (self.services, *self.servers):
            part.stop()
