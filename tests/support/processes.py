"""Postroom as real processes."""

import asyncio
import json
import os
import signal
import sys

import httpx

from tests.support.waiting import until

POSTROOM = (sys.executable, "-m", "postroom_cli")


class Service:
    """`postroom run ROLE...`, which can be started again after it has ended."""

    command = POSTROOM

    def __init__(self, environ, *roles):
        self.environ = environ
        self.roles = roles
        self.output = []
        """Every line that it has printed."""
        self.process = None
        self._port = None

    async def launch(self):
        self._port = None
        self.process = await asyncio.create_subprocess_exec(
            *self.command,
            "run",
            *self.roles,
            env=os.environ | self.environ | {"POSTROOM_METRICS_PORT": "0"},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        self._reader = asyncio.create_task(self._read(self.process.stdout))

    async def _read(self, stream):
        async for line in stream:
            self.output.append(line.decode().rstrip())
            if b'"probes_listening"' in line:
                self._port = json.loads(line)["port"]

    async def start(self):
        await self.launch()
        await until(self.is_ready, timeout=90)
        return self

    async def get(self, path):
        await until(self._probe_port, timeout=90)
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as client:
            return await client.get(f"http://127.0.0.1:{self._port}{path}")

    def _probe_port(self):
        assert self.process.returncode is None, "\n".join([f"{self.roles} has ended:", *self.output])
        return self._port

    async def is_ready(self):
        return (await self.get("/readyz")).status_code == 200

    def events(self, name):
        return [entry for entry in map(json.loads, self.output) if entry["event"] == name]

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    async def end(self, how=signal.SIGKILL):
        """Its exit status."""
        if self.process.returncode is None:
            self.process.send_signal(how)
        await self._reader
        return await self.process.wait()
