"""A Postroom of real processes on a new database, sending to a sink."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aio_pika
import psutil

from benchmarks import workload
from postroom.broker.topology import QUEUES
from postroom.keyring import generate_key
from postroom.service.migrate import migrate
from postroom.service.runtime import Runtime
from postroom_cli.applying import apply_configuration
from postroom_cli.configuration_file import ConfigurationFile
from tests.support.processes import Service
from tests.support.servers import temporary_database


@dataclass
class Installation:
    runtime: Runtime
    services: list[Service]

    async def start(self, *roles, **variables):
        self.services.append(service := Service(self.runtime.environ | variables, *roles))
        return await service.start()

    async def start_sending(self):
        await asyncio.gather(self.start("enqueue"), self.start("dispatcher"))

    async def configure(self, **sections):
        await apply_configuration(self.runtime, ConfigurationFile.model_validate(sections), Path())

    @property
    def processes(self):
        return [psutil.Process(service.process.pid) for service in self.services]


def provider(sink, connections):
    address = {"host": "127.0.0.1", "port": sink.port, "security": "none", "max_connections": connections}
    return {"name": "relay", "kind": "smtp", "default": True, "from_address": workload.SENDER, **address}


@asynccontextmanager
async def installation(postgres, rabbitmq, sink=None, connections=20, **variables):
    """Configured for the workload if there is a sink. No service runs yet."""
    with temporary_database(postgres.url) as url:
        environ = {"POSTROOM_DATABASE_URL": url, "POSTROOM_BROKER_URL": rabbitmq.url}
        async with Runtime(environ | {"POSTROOM_SECRET_KEYS": generate_key()} | variables) as runtime:
            await migrate(runtime)
            async with await aio_pika.connect(rabbitmq.url) as connection:
                channel = await connection.channel()
                for queue in QUEUES:
                    await (await channel.get_queue(queue.name)).purge()
            installed = Installation(runtime, [])
            if sink:
                await installed.configure(providers=[provider(sink, connections)], templates=[workload.TEMPLATE])
            try:
                yield installed
            finally:
                for service in installed.services:
                    await service.end()


def peak_mib(processes):
    """Of the largest."""
    peaks = (Path(f"/proc/{one.pid}/status").read_text().partition("VmHWM:")[2].split()[0] for one in processes)
    return max(map(int, peaks)) / 1024
