"""A URL's TLS options, against a PostgreSQL whose certificate comes from a private authority."""

import asyncio
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from postroom_cli.commands.doctor import diagnose
from postroom_cli.commands.migrate import upgrade_schema
from postroom_cli.stack.postgres import Postgres
from postroom_core.runtime.database import Database, is_outage
from postroom_core.runtime.keyring import generate_key
from postroom_core.runtime.listener import listen
from postroom_core.runtime.postgres.connection import UrlRefusedError
from postroom_core.runtime.resources import Runtime
from tests.shared.runtime.postgres.connecting import connected
from tests.support.servers import QUICK_POSTGRES
from tests.support.tls import Authority
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("defaults_of_python_313")

RULES = """
local all all scram-sha-256
hostssl template1 all 127.0.0.1/32 cert
host postgres all 127.0.0.1/32 scram-sha-256
"""


class SecurePostgres(Postgres):
    def __init__(self, programs, folder, authority):
        self.sockets = folder / "shop:europe-west1:main"
        tls = {"ssl": "on", "ssl_ca_file": "ca.crt", "unix_socket_directories": self.sockets}
        super().__init__(programs, folder, "zq7secret", options=QUICK_POSTGRES | tls | {"max_connections": 13})
        self._files = [authority.file, *authority.issue("server")]

    def _create_cluster(self):
        super()._create_cluster()
        (self._data / "pg_hba.conf").write_text(RULES)
        self.directory.chmod(0o755)
        self.sockets.mkdir()
        for path in (self.sockets, *(shutil.copy(file, self._data) for file in self._files)):
            os.chown(path, *(self._account or (-1, -1)))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("company"))
    certificate, key = authority.issue("postroom")
    stranger = Authority(tmp_path_factory.mktemp("stranger"))
    return {"authority": authority, "ca": authority.file, "stranger": stranger.file, "cert": certificate, "key": key}


@pytest.fixture(scope="module")
def server(programs, files):
    # Not pytest's folder, whose path is too long for a socket and closed to the server's user.
    with tempfile.TemporaryDirectory() as folder, SecurePostgres(programs, Path(folder), files["authority"]) as server:
        yield server


@pytest.fixture(autouse=True)
def _no_libpq_files(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))


async def tls_version(url):
    async with connected(url) as connection:
        return await connection.fetchval("SELECT version FROM pg_stat_ssl WHERE pid = pg_backend_pid()")


@contextmanager
def refused(words):
    with pytest.raises(UrlRefusedError, match=words) as raised:
        yield
    assert is_outage(raised.value) and "zq7" not in str(raised.value)


async def test_each_mode_connects_as_it_says(server, files):
    expected = {
        "sslmode=disable": None,
        "": "TLSv1.3",
        "sslmode=require": "TLSv1.3",
        "ssl=true&ssl_max_protocol_version=TLSv1.2": "TLSv1.2",
        "sslmode=verify-full&sslrootcert={ca}&sslnegotiation=direct": "TLSv1.3",
        "sslmode=require&channel_binding=require&sslrootcert={ca}": "TLSv1.3",
        "sslmode=verify-ca&sslrootcert={ca}&host=localhost": "TLSv1.3",
        "dbname=template1&sslmode=require&sslcert={cert}&sslkey={key}": "TLSv1.3",
        f"host={server.sockets}": None,
    }
    assert {query: await tls_version(f"{server.url}?{query.format(**files)}") for query in expected} == expected


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("sslmode=verify-full", "sslmode=verify-full"),
        ("sslmode=verify-full&sslrootcert={ca}&host=localhost", "sslmode=verify-full"),
        ("sslmode=verify-ca&sslrootcert={stranger}", "sslmode=verify-ca"),
        ("sslmode=require&sslrootcert={stranger}", "sslmode=require"),
        ("sslrootcert={stranger}", "sslrootcert"),
        ("sslmode=require&channel_binding=require", "channel_binding=require"),
        ("channel_binding=require&sslrootcert={ca}&host=localhost", "channel_binding=require"),
        ("sslaccept=strict", "sslaccept=strict"),
    ],
)
async def test_a_certificate_that_cannot_be_verified_is_refused(server, files, query, named):
    with refused(f"^{named} refuses the server's certificate"):
        await tls_version(f"{server.url}?{query.format(**files)}")


async def test_the_systems_authorities_are_used_with_the_hosts_name(server, files, monkeypatch):
    url = f"{server.url}?sslrootcert=system"
    with refused("sslrootcert=system"):
        await tls_version(url)
    monkeypatch.setenv("SSL_CERT_FILE", files["ca"])
    assert await tls_version(url)
    assert await tls_version(f"{server.url}?sslmode=require&channel_binding=require")
    with refused("sslrootcert=system"):
        await tls_version(f"{url}&sslmode=require&host=localhost")


@pytest.mark.parametrize("option", ["sslmode=require", "ssl=true", "requiressl=1", "channel_binding=require"])
async def test_a_server_without_tls_is_never_used_in_its_place(programs, postgres_url, option):
    with refused(f"^{option} needs TLS"):
        await tls_version(f"{postgres_url}?{option}")


async def test_migrate_listen_and_the_doctor_use_the_same_options(server, files):
    url = (
        f"{server.url}?sslmode=require&channel_binding=require&sslrootcert={files['ca']}&connect_timeout=5&keepalives=1"
    )
    assert await upgrade_schema(url)

    async def doctor(url):
        async with Runtime({"POSTROOM_DATABASE_URL": url, "POSTROOM_SECRET_KEYS": generate_key()}) as runtime:
            return "\n".join(f"{one.result} {one.detail}" for one in await diagnose(runtime) if one.check == "database")

    said = await doctor(url)
    assert "the certificate is verified" in said and "warn the driver cannot bind" in said and "raise" not in said
    assert "the certificate is not verified" in await doctor(f"{server.url}?sslmode=require")
    assert "without TLS" in await doctor(f"{server.url}?sslmode=disable")

    heard = []
    listeners = [asyncio.create_task(listen(Database(url), "topic", heard.append)) for _ in range(8)]
    await until(lambda: len(heard) == len(listeners))
    assert "of 10 connections in use; raise max_connections" in await doctor(url)
    async with connected(url) as connection:
        encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE query LIKE 'LISTEN%'"
        assert await connection.fetchval(encrypted)
    for listener in listeners:
        listener.cancel()
    await asyncio.wait(listeners)
