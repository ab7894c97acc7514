import os
import signal
import subprocess
import sys

import psutil
import pytest

from postroom_cli.stack.process import Process
from postroom_cli.stack.programs import StackError
from tests.support.waiting import until

# A program with a child of its own, as RabbitMQ's start script has.
FAMILY = ["/bin/sh", "-c", "sleep 600 & echo $!; wait"]
OWNER = f"""
import pathlib, sys
from postroom_cli.stack.process import Process
process = Process("family", pathlib.Path(sys.argv[1]))
process.launch({FAMILY}, {{}})
sys.stdin.read()
"""


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
async def owner(tmp_path):
    log = tmp_path / "family.log"
    with subprocess.Popen([sys.executable, "-c", OWNER, tmp_path], stdin=subprocess.PIPE) as started:  # noqa: ASYNC220
        await until(lambda: log.exists() and log.read_text() and (tmp_path / "family.pid").read_text())
        yield psutil.Process(started.pid)


async def test_nothing_outlives_an_owner_that_is_killed(owner):
    family = owner.children(recursive=True)
    assert len(family) == 3
    owner.kill()
    await until(lambda: all(map(ended, family)))


async def test_a_program_whose_supervisor_was_killed_is_ended_by_the_next_run(owner, tmp_path):
    supervisor, *family = owner.children(recursive=True)
    supervisor.kill()
    Process("family", tmp_path, stop_seconds=1).end_leftover()
    await until(lambda: all(map(ended, family)))


def test_a_stranger_with_a_recorded_id_is_left_alone(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        (tmp_path / "family.pid").write_text(str(stranger.pid))
        Process("family", tmp_path).end_leftover()
    assert stranger.returncode == 0


async def test_a_program_that_ignores_its_signal_is_killed(tmp_path):
    process = Process("stubborn", tmp_path, signal.SIGTERM, stop_seconds=1)
    process.launch(["/bin/sh", "-c", "trap '' TERM; echo deaf; sleep 600"], os.environ)
    await until(process.log.read_text)
    program = psutil.Process(await until(lambda: (tmp_path / "stubborn.pid").read_text() and process.pid))
    process.stop()
    assert ended(program)


def test_a_program_that_fails_to_start_is_quoted(tmp_path):
    process = Process("Broken", tmp_path)
    process.launch(["/bin/sh", "-c", "echo no such disk; exit 3"], {})
    with pytest.raises(StackError, match=r"Broken stopped; .*broken.log says:\n  no such disk"):
        process.wait_until(lambda: False)
