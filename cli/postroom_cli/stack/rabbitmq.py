"""A local RabbitMQ, which shares nothing with any other on the machine."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from postroom.commands import MAX_BODY_BYTES
from postroom_cli.stack.ports import LOOPBACK, free_port, is_listening
from postroom_cli.stack.process import Process, Server

USER = "postroom"

_ERLANG_ON_LOOPBACK = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
# Erlang's schedulers spin while idle, which takes a small machine's cores from everything else.
_NO_BUSY_WAITING = "+sbwt none +sbwtdcpu none +sbwtdio none"


class RabbitMQ(Server):
    def __init__(
        self, programs: Path, directory: Path, password: str, port: int | None = None, vhosts: Sequence[str] = ("/",)
    ) -> None:
        super().__init__(programs, directory, Process("RabbitMQ", directory))
        # Left to itself, Erlang starts its port mapper as a daemon that nothing ever stops.
        self._port_mapper = Process("epmd", directory)
        self._port_mapper.end_leftover()
        self.port = free_port(port)
        self._password = password
        self._vhosts = vhosts
        self._mapper_port = free_port()
        self._variables = self._environ(
            ERL_EPMD_ADDRESS=LOOPBACK,
            ERL_EPMD_PORT=self._mapper_port,
            # The data belongs to a node name, so that name must not depend on the host name.
            RABBITMQ_NODENAME="postroom@localhost",
            RABBITMQ_DIST_PORT=free_port(),
            RABBITMQ_CONFIG_FILE=self.directory / "rabbitmq.conf",
            RABBITMQ_ENABLED_PLUGINS_FILE=self.directory / "plugins",
            RABBITMQ_MNESIA_BASE=self.directory / "data",
            RABBITMQ_LOG_BASE=self.directory,
            RABBITMQ_LOGS="-",
            RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=f"{_ERLANG_ON_LOOPBACK} {_NO_BUSY_WAITING}",
            RABBITMQ_CTL_ERL_ARGS=_ERLANG_ON_LOOPBACK,
        )
        self.url = self.vhost_url(vhosts[0])

    def vhost_url(self, vhost: str) -> str:
        return f"amqp://{USER}:{self._password}@{LOOPBACK}:{self.port}/{quote(vhost, safe='')}"

    def _write_configuration(self) -> None:
        everything = {"user": USER, "configure": ".*", "write": ".*", "read": ".*"}
        definitions = {
            "users": [{"name": USER, "password": self._password, "tags": ["administrator"]}],
            "vhosts": [{"name": vhost} for vhost in self._vhosts],
            "permissions": [{"vhost": vhost, **everything} for vhost in self._vhosts],
        }
        (self.directory / "definitions.json").write_text(json.dumps(definitions))
        (self.directory / "plugins").write_text("[].\n")
        (self.directory / "rabbitmq.conf").write_text(
            f"listeners.tcp.default = {LOOPBACK}:{self.port}\n"
            f"max_message_size = {MAX_BODY_BYTES}\n"
            "definitions.import_backend = local_filesystem\n"
            "definitions.local.path = definitions.json\n"
            "log.console.use_colors = off\n"
        )

    def launch(self) -> None:
        self._write_configuration()
        self._port_mapper.launch([self.programs / "bin/epmd"], self._variables)
        self._port_mapper.wait_until(lambda: is_listening(self._mapper_port))
        self.process.launch([self.programs / "lib/rabbitmq/sbin/rabbitmq-server"], self._variables, self.directory)

    def is_ready(self) -> bool:
        """The listener opens last, after the definitions are imported."""
        return is_listening(self.port)

    def stop(self) -> None:
        super().stop()
        self._port_mapper.stop()

    def control(self, *arguments: str) -> str:
        """Runs rabbitmqctl against this node and returns what it printed."""
        command = [str(self.programs / "lib/rabbitmq/sbin/rabbitmqctl"), "--quiet", *arguments]
        return subprocess.run(command, env=self._variables, capture_output=True, text=True, check=True).stdout
