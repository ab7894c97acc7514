"""Every TLS client accepts a plain private authority, and still verifies. PostgreSQL's is in test_database_tls.py."""

import asyncio
import re
import ssl
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
from aio_pika.exceptions import AMQPConnectionError

from postroom import AsyncClient
from postroom.errors import PostroomError
from postroom.wire.connection import connect_to_broker
from postroom_cli.commands.doctor import diagnose
from postroom_core.attachments.bucket import Bucket
from postroom_core.attachments.settings import StorageAwayError, StorageSettings
from postroom_core.email.provider import Provider
from postroom_core.events.endpoints import Endpoint
from postroom_core.runtime.credentials import Credentials
from postroom_core.runtime.resources import Runtime
from postroom_dispatcher.channels.endpoint_poster import EndpointPoster
from postroom_dispatcher.transports.postmark import PostmarkTransport
from postroom_dispatcher.transports.ses import SesTransport
from postroom_dispatcher.transports.smtp import SmtpTransport
from postroom_enqueue import service as enqueue
from tests.services.dispatcher.channels.push.test_push_faults import App
from tests.support.mails import make_mail
from tests.support.stand_ins import Apns, Fcm
from tests.support.tls import Authority, https_proxy, tls_front

ROOT = Path(__file__).parents[2]
ENVIRON = {"EMAIL_KEY": f"whsec_{b64encode(bytes(32)).decode()}", "POSTROOM_ALLOWED_NETWORKS": "127.0.0.1/32"}

pytestmark = pytest.mark.usefixtures("defaults_of_python_313")


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("company"))


@pytest.fixture(scope="module")
def servers(authority, tmp_path_factory):
    return {
        "trusted": authority.server_context("trusted"),
        "another name": authority.server_context("other", "DNS:other.example.com"),
        "another authority": Authority(tmp_path_factory.mktemp("stranger")).server_context("stranger"),
    }


async def send_through(transport_class, **settings):
    provider = Provider(name="main", from_address="hello@example.com", **settings)
    transport = transport_class(provider, Credentials(ENVIRON, ["*"]))
    await transport.send(make_mail())
    await transport.close()


async def smtp(port, ca_file):
    await send_through(SmtpTransport, kind="smtp", host="127.0.0.1", port=port, security="tls", ca_file=ca_file)


async def http_provider(port, _):
    await send_through(PostmarkTransport, kind="postmark", base_url=f"https://127.0.0.1:{port}", secret_env="EMAIL_KEY")


async def ses(port, _):
    await send_through(SesTransport, kind="ses", base_url=f"https://127.0.0.1:{port}", region="eu-west-1")


async def webhook(port, _):
    poster = EndpointPoster(Runtime(ENVIRON))
    await poster.post(Endpoint(name="crm", url=f"https://127.0.0.1:{port}/", secret_env="EMAIL_KEY"), "1", b"{}")
    await poster.close()


async def push_through(kind, port):
    class Secure(kind):
        url = property(lambda _: f"https://127.0.0.1:{port}")

    app = App(Secure())
    await app.push()
    await app.gateway.close()


async def apns(port, _):
    await push_through(Apns, port)


async def fcm(port, _):
    await push_through(Fcm, port)


async def bucket(port, _):
    store = Bucket(StorageSettings(s3_bucket="mail", s3_endpoint_url=f"https://127.0.0.1:{port}"))
    with suppress(StorageAwayError):
        await store.put("key", b"sealed")
    await store.close()


async def bucket_behind_a_proxy(port, ca_file):
    async with https_proxy(port) as proxy_port:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("https_proxy", f"http://127.0.0.1:{proxy_port}")
            patch.setenv("no_proxy", "")
            await bucket(port, ca_file)


async def client(port, _):
    async with AsyncClient(f"https://127.0.0.1:{port}", api_key="key", timeout=0.3) as postroom:
        with suppress(PostroomError):
            await postroom.get_email("1")


async def broker_connection(port, ca_file):
    with suppress(AMQPConnectionError):
        await connect_to_broker(f"amqps://127.0.0.1:{port}/?cafile={ca_file}")


async def python_default(port, ca_file):
    with suppress(ssl.SSLCertVerificationError):
        reader, writer = await asyncio.open_connection(
            "127.0.0.1", port, ssl=ssl.create_default_context(cafile=ca_file)
        )
        await reader.read()
        writer.close()


async def completes_a_handshake(connect, context, ca_file):
    handshakes = []

    def hang_up(_, writer):
        handshakes.append(writer)
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1", 0, ssl=context) as server:
        await connect(server.sockets[0].getsockname()[1], ca_file)
    return bool(handshakes)


async def test_python_itself_refuses_this_authority(authority, servers):
    assert not await completes_a_handshake(python_default, servers["trusted"], authority.file)


@pytest.mark.parametrize(
    "connect", [smtp, http_provider, ses, webhook, apns, fcm, bucket, bucket_behind_a_proxy, client, broker_connection]
)
async def test_a_client_accepts_the_authority_and_nothing_else(connect, authority, servers, monkeypatch):
    for variable in ("SSL_CERT_FILE", "AWS_CA_BUNDLE"):
        monkeypatch.setenv(variable, authority.file)
    monkeypatch.setenv("no_proxy", "*")
    accepted = [name for name, one in servers.items() if await completes_a_handshake(connect, one, authority.file)]
    assert accepted == ["trusted"]


async def test_a_role_and_the_doctor_use_rabbitmq_with_a_client_certificate(environ, broker, serve, authority):
    context = authority.server_context("rabbitmq")
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(authority.file)
    certificate, key = authority.issue("postroom")
    plain = urlsplit(environ["POSTROOM_BROKER_URL"])
    async with tls_front(context, plain.port) as port:
        environ["POSTROOM_BROKER_URL"] = plain._replace(
            scheme="amqps",
            netloc=f"{plain.username}:{plain.password}@127.0.0.1:{port}",
            query=urlencode({"cafile": authority.file, "certfile": certificate, "keyfile": key}),
        ).geturl()
        role = await serve(enqueue.serve)
        findings = [one for one in await diagnose(role) if one.check == "broker"]
        role.stopping.set()
        await role.task
    assert findings[0].result == "ok" and "fail" not in {one.result for one in findings}


def test_no_client_makes_a_context_of_its_own():
    """The clients above are today's. This finds one that is added without `postroom.wire.tls`."""
    own_context = re.compile(
        r"create_default_context\((?!ssl.Purpose.CLIENT_AUTH)|create_ssl_context\(|aio_pika\.connect"
        r"|httpx\.(Async)?Client\((?!(.*\n){0,5}?.*(verify=https_context|transport=guard))"
        r"|AioConfig\((?!\s*http_session_cls=VerifyingSession)"
    )
    files = [
        path for folder in ("cli", "client/postroom", "services", "shared") for path in (ROOT / folder).rglob("*.py")
    ]
    found = {path.name for path in files if "stack" not in path.parts[-2:] and own_context.search(path.read_text())}
    assert found == {"tls.py", "connection.py"}
