"""The tutorial's commands, run in order by a real shell. The test's servers stand in for `make run`."""

import asyncio
import os
import re
import sys
from pathlib import Path

import pytest

from postroom_cli.stack.ports import free_port
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL)


@pytest.fixture
async def bouncing_port():
    port = str(free_port())
    server = await asyncio.create_subprocess_exec(
        sys.executable, ROOT / "examples" / "bouncing_server.py", port, stdout=asyncio.subprocess.PIPE
    )
    assert b"Refusing" in await server.stdout.readline()
    yield port
    server.kill()
    await server.wait()


async def test_the_tutorial_does_what_it_says(harness, sink, start_sending, environ, bouncing_port, tmp_path):
    await start_sending()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | environ | {"PATH": path, "MAILPIT_SMTP_PORT": str(sink.port)}
    blocks = iter(BLOCKS)

    async def run_next(status=0):
        script = next(blocks).replace("2626", bouncing_port)
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
        shell = await asyncio.create_subprocess_exec("sh", "-ec", script, env=variables, cwd=tmp_path, **pipes)
        printed = (await shell.communicate())[0].decode()
        assert shell.returncode == status, printed
        return printed

    assert "welcome" in await run_next()
    assert "QUEUED" in await run_next()
    refusal = await run_next(status=1)
    assert all(word in refusal for word in ("REFUSED", "variables.name", "variables.sign_in_url"))
    assert re.fullmatch(r"QUEUED (\d+)\nDUPLICATE \1\n", await run_next())
    assert await run_next() == "welcome welcome:8\n"
    await sink.wait_for(2)

    assert "QUEUED" in await run_next()
    await until(lambda: harness.count("suppression"))
    listed = await run_next()
    assert all(word in listed for word in ("BOUNCED", "HARD_BOUNCE", "gone@example.com"))
    assert "SUPPRESSED" in await run_next(status=1)
    assert "QUEUED" in await run_next()

    subjects = [mail.message["Subject"] for mail in await sink.wait_for(3)]
    assert subjects == ["Welcome, Pat", "Welcome, Sam", "Welcome back"]
    assert next(blocks, None) is None
