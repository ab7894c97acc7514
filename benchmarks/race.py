"""One contender sends the workload once: from its first enqueue to the sink's last 250."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import million, workload
from benchmarks.installation import installation, peak_mib
from benchmarks.sink import Sink
from tests.support.databases import temporary_database

ARRAY = 250
ROOT = Path(__file__).parents[1]


class Course(NamedTuple):
    mails: int = 5000
    delay: float = 0
    connections: int = 20


class Finish(NamedTuple):
    rate: float
    cpu_ms: float
    """Of the whole machine, for each mail: producer, servers and sink too."""
    mib: float


@cache
def _peers_python():
    folder, uv = Path(sys.prefix, "peers"), [Path(sys.executable).with_name("uv"), "--quiet", "--system-certs"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
    requirements = ROOT / "benchmarks/peers/requirements.txt"
    subprocess.run([*uv, "pip", "install", "--python", folder, "--requirement", requirements], check=True)
    return folder / "bin/python"


@asynccontextmanager
async def _program(environ, python, *arguments):
    """Once it has printed `ready`. It ends with all its children."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(
        python, "-m", *arguments, env=environ, cwd=ROOT, start_new_session=True, **pipes
    )
    try:
        said = b""
        while not said.endswith(b"ready\n"):
            line = await asyncio.wait_for(process.stdout.readline(), 120)
            assert line, said.decode()
            said += line
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


def _family(process):
    return [parent := psutil.Process(process.pid), *parent.children(recursive=True)]


async def postroom(array, stack, servers, sink, course, environ, stored=0, search_path=None, sections=None):
    installed = await stack.enter_async_context(installation(*servers, sink, course.connections, search_path))
    if stored:
        await million.fill_with_history(installed.runtime, stored)
    if sections:
        await installed.configure(**sections)
        environ = environ | {"BENCH_TENANTS": str(len(sections["tenants"]))}
    await installed.start_sending()
    producer = await stack.enter_async_context(_program(environ, sys.executable, "benchmarks.producer", str(array)))
    return producer, installed.processes


async def bare_loop(stack, servers, sink, course, environ):
    process = await stack.enter_async_context(_program(environ, sys.executable, "benchmarks.peers.bare_loop"))
    return process, _family(process)


async def post_office(stack, servers, sink, course, environ):
    environ = environ | {"BENCH_DATABASE_URL": stack.enter_context(temporary_database(servers[0].url))}
    process = await stack.enter_async_context(_program(environ, _peers_python(), "benchmarks.peers.with_post_office"))
    return process, _family(process)


async def celery(stack, servers, sink, course, environ):
    module = "benchmarks.peers.with_celery"
    # Two workers with threads were faster than prefork and than gevent.
    options = f"--pool threads --concurrency {course.connections // 2} --purge --without-gossip --without-mingle"
    workers = []
    for name in ("one", "two"):
        arguments = f"celery --app {module} worker --hostname {name} {options} --without-heartbeat --loglevel warning"
        workers.append(await stack.enter_async_context(_program(environ, _peers_python(), *arguments.split())))
    producer = await stack.enter_async_context(_program(environ, _peers_python(), module))
    return producer, [process for worker in workers for process in _family(worker)]


CONTENDERS = {
    "Postroom, arrays": partial(postroom, ARRAY),
    "Postroom, one by one": partial(postroom, 1),
    "django-post_office": post_office,
    "Celery": celery,
    "bare aiosmtplib": bare_loop,
}


def _busy_seconds():
    times = psutil.cpu_times()
    return times.user + times.system + times.softirq


async def race(contender, servers, course):
    async with AsyncExitStack() as stack:
        sink = await stack.enter_async_context(Sink(course.delay))
        given = {"MAILS": course.mails, "CONNECTIONS": course.connections, "SINK_PORT": sink.port}
        environ = os.environ | {f"BENCH_{name}": str(value) for name, value in given.items()}
        environ["BENCH_BROKER_URL"] = servers[1].url
        starter, workers = await contender(stack, servers, sink, course, environ)
        started, busy = time.time(), _busy_seconds()
        starter.stdin.write(b"\n")
        await sink.wait_for(course.mails)
        busy = _busy_seconds() - busy
        assert {one.recipient for one in sink.arrivals} == set(map(workload.recipient, range(course.mails)))
        rate = course.mails / (sink.arrivals[-1].at - started)
        return Finish(rate, busy / course.mails * 1000, peak_mib(workers))
