"""`postroom` commands as processes, forked from one that has done the importing, which saves a second each."""

import asyncio
import json
import multiprocessing
import os
import pkgutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from postroom_cli import commands
from postroom_cli.main import main

_FORKING = multiprocessing.get_context("forkserver")
_FORKING.set_forkserver_preload([one.name for one in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}.")])


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def _run(environ, arguments, out, err):
    os.environ.clear()
    os.environ.update(environ)
    for stream, path in ((sys.stdout, out), (sys.stderr, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), stream.fileno())
    sys.argv[1:] = arguments
    main()


async def run_cli(environ, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        process = _FORKING.Process(target=_run, args=(os.environ | environ, [*map(str, arguments)], out, err))
        await asyncio.to_thread(process.start)
        try:
            await asyncio.to_thread(process.join)
        finally:
            process.kill()
        return Finished(process.exitcode, *(path.read_bytes().decode() for path in (out, err)))


async def output_of(environ, *arguments, status=0):
    """Both streams of a command that must end with `status`."""
    finished = await run_cli(environ, *arguments)
    assert finished.status == status, finished
    return finished.out + finished.err
