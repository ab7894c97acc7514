"""Database URLs as hosting services print them. Their host names are only ever parsed."""

import asyncio
import socket
from urllib.parse import quote, urlsplit

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from postroom_cli.commands.doctor import diagnose
from postroom_core.runtime.database import Database
from postroom_core.runtime.postgres.connection import CannotConnectError, transport_of
from postroom_core.runtime.postgres.url import read_database_url
from postroom_core.runtime.resources import Runtime
from postroom_core.runtime.settings import DatabaseSettings, SettingError
from tests.shared.runtime.postgres.connecting import connected, show
from tests.support.command_line import run_cli

HOST = "db.example.com"
SOCKET = "/cloudsql/shop:europe-west1:main"
SECRET = "zq7secret"
AT = f"postgresql://app:{SECRET}@{HOST}"


@pytest.fixture(autouse=True)
def _no_libpq_files(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize(
    ("url", "server", "mode", "more"),
    [
        pytest.param(f"{AT}/db?sslmode=require&channel_binding=require", (HOST, None), "verify-full", {}, id="Neon"),
        pytest.param(
            f"{AT}/db?sslmode=require&options=endpoint%3Dep-cool-1",
            (HOST, None),
            "require",
            {"options": "endpoint=ep-cool-1"},
            id="Neon with its endpoint",
        ),
        pytest.param(
            f"postgres://postgres.abcd:{SECRET}@{HOST}:5432/db?sslmode=require&supa=base-pooler.x",
            (HOST, 5432),
            "require",
            {"user": "postgres.abcd"},
            id="Supabase through Vercel",
        ),
        pytest.param(
            f"postgresql://app:a#b?c[d]%2F+e:f@{HOST}:5432/db?sslmode=verify-full",
            (HOST, 5432),
            "verify-full",
            {"password": "a#b?c[d]/+e:f"},
            id="RDS with a generated password",
        ),
        pytest.param(
            f"postgres://app@main:{SECRET}@{HOST}/db?ssl=true",
            (HOST, None),
            "require",
            {"user": "app@main"},
            id="Azure",
        ),
        pytest.param(f"postgresql://app:{SECRET}@/db?host={SOCKET}", (SOCKET, None), "prefer", {}, id="Cloud SQL"),
        pytest.param(f"{AT}/db?host={SOCKET}&schema=public", (SOCKET, None), "prefer", {}, id="Cloud SQL for Prisma"),
        pytest.param(
            f"postgresql://app:{SECRET}@{quote(SOCKET, safe='')}/db",
            (SOCKET, None),
            "prefer",
            {},
            id="an encoded socket",
        ),
        pytest.param(
            f"postgresql+pg8000://app:{SECRET}@/db?unix_sock={SOCKET}/.s.PGSQL.5432",
            (f"{SOCKET}/.s.PGSQL.5432", None),
            "prefer",
            {},
            id="Cloud SQL for SQLAlchemy",
        ),
        pytest.param(f"postgres://app:{SECRET}@{HOST}:5432/db", (HOST, 5432), "prefer", {}, id="Heroku and Crunchy"),
        pytest.param(f"{AT}/db?sslmode=no-verify", (HOST, None), "require", {}, id="Heroku for Node"),
        pytest.param(f"{AT}:25060/db?sslmode=require", (HOST, 25060), "require", {}, id="DigitalOcean"),
        pytest.param(f"postgresql://app:{SECRET}@dpg-c1-a/db", ("dpg-c1-a", None), "prefer", {}, id="Render"),
        pytest.param(f"{AT}/db?sslrootcert=system", (HOST, None), "verify-full", {}, id="the system's authorities"),
        pytest.param(f"{AT}/db?sslaccept=strict&pgbouncer=false", (HOST, None), "verify-full", {}, id="Prisma"),
        pytest.param(f"postgresql://app:{SECRET}@[fd00::1]:6432/db", ("fd00::1", 6432), "prefer", {}, id="IPv6"),
    ],
)
def test_a_hosting_services_url_is_understood(url, server, mode, more):
    read = read_database_url(url, {})
    assert (read.servers, read.tls.options["sslmode"], read.tls.verifies) == ([server], mode, mode == "verify-full")
    usual = {"user": "app", "password": SECRET, "dbname": "db", "application_name": "postroom"}
    assert read.asyncpg_options | read.server_settings == usual | more
    assert SECRET not in repr(read)


def refusal(url):
    with pytest.raises(SettingError) as refused:
        DatabaseSettings.read({"POSTROOM_DATABASE_URL": url})
    assert str(refused.value).startswith("POSTROOM_DATABASE_URL is wrong: ") and "zq7" not in str(refused.value)
    return str(refused.value)


@pytest.mark.parametrize(
    "query",
    """
    require_auth=scram-sha-256 gssencmode=require requirepeer=postgres sslcrldir=/etc sslsni=0 sslcertmode=require
    replication=database client_encoding=latin1 target_session_attrs=standby service=main hostaddr=10.0.0.1
    pgbouncer=true connection_limit=1 connect_timeout=soon keepalives=yes port=0 port=1,2 sslmod=require sslMode=require
    sslmode=zq7 sslmode=verify-ca sslrootcert=/zq7/missing sslcert=/zq7/missing sslcrl=/zq7/missing
    ssl_min_protocol_version=SSLv3 sslnegotiation=direct channel_binding=require&sslmode=disable
    sslrootcert=system&sslmode=disable channel_binding=require&host=/run/postgresql
    """.split(),  # noqa: SIM905
)
def test_what_cannot_be_honoured_is_refused_by_name(query):
    assert query.partition("=")[0] in refusal(f"{AT}/db?{query}")


@pytest.mark.parametrize(
    "url",
    [
        f"host={HOST} password={SECRET}",
        f"jdbc:{AT}/db",
        f"postgresql://app:zq7/secret@{HOST}/db",
        f"postgresql://app:12/zq7@{HOST}/db",
        f"postgresql://app:zq7%00@{HOST}/db",
        f"postgresql://app:zq7%ff@{HOST}/db",
        f"postgresql://{HOST}/db?password=a&zq7",
        f"postgresql://app:{SECRET}",
        f"{AT}..org/db",
        f"{AT}:99999/db",
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(url):
    refusal(url)


@given(st.text("ab1:/@?&=%,[]+. é\0", max_size=30))
def test_any_text_is_read_or_refused_in_our_own_words(rest):
    try:
        read_database_url(f"postgresql://{rest}", {})
    except ValueError as error:
        assert str(error).startswith(("it ", "the ", "each "))


def test_no_option_of_libpq_reaches_the_server_as_a_setting():
    sent = set()
    for option in psycopg.pq.Conninfo.get_defaults():
        name = option.keyword.decode()
        try:
            sent |= read_database_url(f"{AT}/db?{name}=1", {}).server_settings.keys()
        except ValueError as error:
            assert name in str(error) and "there is no option" not in str(error)
    assert sent == {"application_name", "options"}


def test_libpqs_variables_cannot_be_weaker_than_they_say():
    assert read_database_url(f"{AT}/db", {"PGCHANNELBINDING": "require"}).tls.verifies
    assert read_database_url(f"{AT}/db", {"PGSSLMODE": "require"}).tls.options == {"sslmode": "require"}
    with pytest.raises(ValueError, match="require_auth"):
        read_database_url(f"{AT}/db", {"PGREQUIREAUTH": "scram-sha-256"})


async def test_options_reach_the_socket_and_the_session(postgres_url):
    keepalives = "keepalives=1&keepalives_interval=7&keepalives_count=4"
    session = "application_name=mail&options=-c+lock_timeout%3D7s&schema=Mail&work_mem=7MB"
    async with connected(f"{postgres_url}?connect_timeout=5&{keepalives}&{session}&gssencmode=disable") as connection:
        sock = transport_of(connection).get_extra_info("socket")
        assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert [sock.getsockopt(socket.IPPROTO_TCP, one) for one in (socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)] == [
            7,
            4,
        ]
        names = ("application_name", "lock_timeout", "search_path", "work_mem")
        assert [await show(connection, name) for name in names] == ["mail", "7s", '"Mail"', "7MB"]
    async with connected(f"{postgres_url}?keepalives=0") as connection:
        assert not transport_of(connection).get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


async def test_connect_timeout_moves_on_from_a_silent_server_to_the_next(postgres_url):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = postgres_url.replace("@", f"@127.0.0.1:{silent.getsockname()[1]},") + "?connect_timeout=1"
        async with asyncio.timeout(9), connected(url) as connection:
            assert await connection.fetchval("SELECT inet_server_port()")


async def test_prismas_limits_bound_the_pool(postgres_url):
    database = Database(f"{postgres_url}?connection_limit=2&pool_timeout=1", connections=10)
    async with database.autocommit(), database.autocommit(), asyncio.timeout(9):
        with pytest.raises(PoolTimeoutError):
            await database.autocommit().start()
    await database.close()


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("statusColor=zq7", "statusColor"),
        ("work_mem=zq7", "work_mem"),
        ("max_connections=7", "max_connections"),
        ("options=zq7", "options"),
        ("options=-c%20zq7%3D1", "options"),
        ("keepalives_count=100000", "keepalives_count"),
        ("target_session_attrs=read-write&default_transaction_read_only=on", "target_session_attrs"),
    ],
)
async def test_what_the_server_or_the_system_refuses_is_named(postgres_url, query, name):
    with pytest.raises(CannotConnectError, match=rf" {name}\b") as refused:
        async with connected(f"{postgres_url}?{query}"):
            pass
    assert "zq7" not in str(refused.value)


@pytest.mark.parametrize("query", ["require_auth=md5", "statusColor=red"])
async def test_every_command_ends_with_one_line_that_names_the_variable_and_the_option(environ, broker_url, query):
    url = f"{environ['POSTROOM_DATABASE_URL']}?{query}"
    environ |= {"POSTROOM_DATABASE_URL": url, "POSTROOM_OUTBOX_DATABASE_URL": url, "POSTROOM_BROKER_URL": broker_url}
    variables = {
        "migrate": "POSTROOM_DATABASE_URL",
        "run inbox-processor": "POSTROOM_DATABASE_URL",
        "run forwarder": "POSTROOM_OUTBOX_DATABASE_URL",
        "outbox status": "POSTROOM_OUTBOX_DATABASE_URL",
    }
    for command, variable in variables.items():
        ran = await run_cli(environ, *command.split())
        (line,) = [line for line in ran.err.splitlines() if not line.startswith("{")]
        assert ran.status == 1 and variable in line and query.partition("=")[0] in line
        assert urlsplit(url).password not in ran.out + ran.err
    async with Runtime(environ) as runtime:
        failed = {one.check: one.detail for one in await diagnose(runtime) if one.result == "fail"}
    assert query.partition("=")[0] in failed["database"] and "POSTROOM_OUTBOX_DATABASE_URL" in failed["outbox"]


async def test_a_missing_password_is_named(environ):
    url = environ["POSTROOM_DATABASE_URL"]
    ran = await run_cli({"POSTROOM_DATABASE_URL": url.replace(f":{urlsplit(url).password}@", "@")}, "keys", "list")
    assert ran.status == 1 and "password" in ran.err and "Traceback" not in ran.err
