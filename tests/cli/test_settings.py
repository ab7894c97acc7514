import socket
from urllib.parse import urlsplit

import pytest

from tests.support.command_line import run_cli
from tests.support.processes import Service
from tests.support.waiting import until


def wrong_password(url):
    return url.replace(f":{urlsplit(url).password}@", ":zq7secret@")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DATABASE_URL", lambda _: ""),
        ("DATABASE_URL", wrong_password),
        ("BROKER_URL", wrong_password),
        ("SECRET_KEYS", lambda _: "zq7secret"),
        ("RETRY_SECONDS", lambda _: "60,soon"),
    ],
)
async def test_a_wrong_setting_stops_a_service_with_a_line_that_names_it(environ, broker, name, value):
    variable = f"POSTROOM_{name}"
    ran = await run_cli(environ | {variable: value(environ.get(variable))}, "run", "dispatcher")
    assert ran.status == 1
    (line,) = [line for line in ran.err.splitlines() if not line.startswith("{")]
    assert variable in line
    assert "zq7secret" not in ran.err


async def test_a_service_asks_for_the_migration_that_then_lets_it_start(environ, broker, empty_database_url):
    environ["POSTROOM_DATABASE_URL"] = empty_database_url
    assert "run `postroom migrate`" in (await run_cli(environ, "run", "enqueue")).err
    assert (await run_cli(environ, "migrate")).out.startswith("Ran migrations 0001")
    await (await Service(environ, "enqueue").start()).end()


async def test_without_a_broker_a_service_lives_but_is_not_ready(environ):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        service = Service(environ | {"POSTROOM_BROKER_URL": f"amqp://127.0.0.1:{closed.getsockname()[1]}/"}, "enqueue")
        await service.launch()
        try:
            await until(lambda: service.events("broker_unavailable"))
            assert [(await service.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        finally:
            await service.end()
