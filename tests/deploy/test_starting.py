"""Starts every role as a process, with nothing but the variables and files that its container would have.

Only addresses differ: the servers are the tests' own, ports are free ones, and mounted files stay where they are.
"""

import asyncio
import json
import signal
import smtplib
import stat
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import asyncpg
import httpx
import pytest
import yaml

from postroom.wire.tls import client_context
from postroom_core.access.callers import Permission
from postroom_core.access.keys import create_key
from postroom_core.runtime.keyring import generate_key
from postroom_core.runtime.resources import Runtime
from postroom_enqueue.forwarder.table import definition
from tests.deploy.containers import (
    ARGUMENTS,
    compose_containers,
    connections_outside_the_pool,
    kubernetes_containers,
    pool_size,
)
from tests.deploy.files import compose_services
from tests.support.command_line import output_of
from tests.support.harness import mail, publish
from tests.support.processes import POSTROOM, Service
from tests.support.tls import Authority
from tests.support.waiting import until

# Several times the largest pool, for each way in.
AT_ONCE = 12
# It binds to loopback, but Postroom does not recognise it as such, and so behaves as it does on 0.0.0.0.
NOT_KNOWN_AS_LOOPBACK = "127.1"


def environ_here(name, container, servers):
    environ = {}
    for variable, value in container.environ.items():
        for target, source in container.mounts.items():
            if value.startswith(f"{target}/"):
                value = value.replace(target, str(source))
                file = source / value.rpartition("/")[2]
                assert source.stat().st_mode & stat.S_IXOTH and file.stat().st_mode & stat.S_IROTH, "the image's user"
        if variable.endswith(("DATABASE_URL", "BROKER_URL")):
            value = servers[urlsplit(value).hostname] + (f"?application_name={name}" * variable.endswith("BASE_URL"))
        environ[variable] = value
    assert environ["POSTROOM_HOST"] == "0.0.0.0"
    ports = {f"POSTROOM_{listener}_PORT": "0" for listener in ("API", "WEBHOOKS", "SMTP", "INBOUND", "METRICS")}
    return environ | ports | {"POSTROOM_HOST": NOT_KNOWN_AS_LOOPBACK}


def alone_with(environ):
    return ("env", "-i", *(f"{name}={value}" for name, value in environ.items()), *POSTROOM)


@pytest.fixture
def compose(compose_folder, sink):
    """Its containers, the file that vouches for the smtp role, and a configuration."""
    (compose_folder / "services.env").write_text("POSTROOM_OUTBOX_DATABASE_URL=postgresql://producer/shop\n")
    configuration = compose_folder / "configuration/postroom.yaml"
    text = configuration.read_text().replace("host: mailpit", "host: 127.0.0.1").replace("1025", str(sink.port))
    configuration.write_text(text)
    containers = compose_containers(compose_services(compose_folder))
    *_, path = containers["configure"].arguments
    ((target, source),) = containers["configure"].mounts.items()
    return containers, compose_folder / "tls/smtp/tls.crt", path.replace(target, str(source))


@pytest.fixture
def kubernetes(built, tmp_path, sink):
    """As `compose`. The Secrets are those that the guide asks for."""
    authority = Authority(tmp_path)
    authority.issue("tls")
    for path in (tmp_path, tmp_path / "tls.key"):
        path.chmod(0o755)
    secret = {
        "POSTROOM_DATABASE_URL": "postgresql://postgres/postroom",
        "POSTROOM_OUTBOX_DATABASE_URL": "postgresql://producer/shop",
        "POSTROOM_BROKER_URL": "amqp://rabbitmq/",
        "POSTROOM_SECRET_KEYS": generate_key(),
    }
    (tmp_path / "postroom.yaml").write_text(yaml.safe_dump({"providers": [sink.provider()]}))
    containers = kubernetes_containers(built, secret, {"postroom-smtp-tls": tmp_path})
    return containers, authority.file, tmp_path / "postroom.yaml"


def submit_over_smtp(port, authority_file, key, recipient):
    with smtplib.SMTP("127.0.0.1", port, local_hostname="app.example.com") as smtp:
        smtp.starttls(context=client_context(authority_file))
        smtp.login("shop", key)
        smtp.sendmail("hello@example.com", recipient, f"From: hello@example.com\r\nSubject: Hi\r\n\r\n{recipient}\r\n")


def deliver_over_lmtp(port):
    with smtplib.LMTP("127.0.0.1", port, local_hostname="mx.example.com") as lmtp:
        lmtp.sendmail("pat@example.com", "postmaster", "Subject: Hi\r\n\r\nHello\r\n")


@pytest.fixture
def deployment(request, sink):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("deployment", ["compose", "kubernetes"], indirect=True)
async def test_every_role_starts_and_carries_a_burst_within_its_connections(
    deployment, database_url, empty_database_url, broker, broker_url, sink
):
    containers, authority_file, configuration = deployment
    servers = {"postgres": database_url, "producer": empty_database_url, "rabbitmq": broker_url}
    environs = {name: environ_here(name, container, servers) for name, container in containers.items()}
    async with AsyncExitStack() as stack:
        outbox = await asyncpg.connect(empty_database_url)
        stack.push_async_callback(outbox.close)
        await outbox.execute(definition())
        roles = {role: Service({}, *containers[role].arguments[1:]) for role in ARGUMENTS}
        for role, service in roles.items():
            service.command = alone_with(environs[role])
            await service.launch()
            stack.push_async_callback(service.end)
        await asyncio.gather(
            output_of(environs["migrate"], *containers["migrate"].arguments),
            output_of(environs.get("configure", environs["migrate"]), "apply", configuration),
            *(until(service.is_ready, timeout=90) for service in roles.values()),
        )
        ports = {role: roles[role].events("listening")[0]["port"] for role in ("api", "webhooks", "smtp", "inbound")}
        async with Runtime(environs["migrate"]) as runtime, runtime.database.transaction() as connection:
            key = (await create_key(connection, "test", "shop", [Permission.SEND])).key

        http = await stack.enter_async_context(httpx.AsyncClient(trust_env=False, verify=False, timeout=60))

        async def send_one_each_way(number):
            to = {way: f"{way}{number}@example.com" for way in ("api", "smtp", "broker", "outbox")}
            posted, hook, *_ = await asyncio.gather(
                http.post(
                    f"http://127.0.0.1:{ports['api']}/v1/emails",
                    json=mail(to=to["api"]),
                    headers={"Authorization": f"Bearer {key}"},
                ),
                http.post(f"http://127.0.0.1:{ports['webhooks']}/hooks/email/resend/unknown{number}"),
                asyncio.to_thread(submit_over_smtp, ports["smtp"], authority_file, key, to["smtp"]),
                asyncio.to_thread(deliver_over_lmtp, ports["inbound"]),
                publish(broker, mail(to=to["broker"])),
            )
            assert (posted.status_code, hook.status_code) == (202, 404)
            return json.dumps(mail(to=to["outbox"]))

        commands = await asyncio.gather(*map(send_one_each_way, range(AT_ONCE)))
        await outbox.execute("INSERT INTO postroom_outbox (command) SELECT unnest($1::text[])", commands)
        assert len({one.recipients[0] for one in await sink.wait_for(4 * AT_ONCE)}) == 4 * AT_ONCE

        # A pool never closes a connection, so this is the most that each role had.
        sessions = "SELECT application_name, count(*) FROM pg_stat_activity WHERE datname = ANY ($1) GROUP BY 1"
        used = dict(await outbox.fetch(sessions, [urlsplit(url).path[1:] for url in servers.values()]))
        for role, listening in connections_outside_the_pool().items():
            assert 1 <= used[role] <= pool_size(role, containers[role]) + listening
            assert await roles[role].is_ready()
        async with asyncio.timeout(60):
            assert set(await asyncio.gather(*(service.end(signal.SIGTERM) for service in roles.values()))) == {0}
