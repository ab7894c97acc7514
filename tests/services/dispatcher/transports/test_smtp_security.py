"""TLS, logins and DKIM."""

import asyncio
import socket
import ssl
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import dkim
import pytest
import uvloop
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from postroom_core.delivery.outcome import Verdict
from postroom_core.email.provider import Provider
from postroom_core.mime.mail import File
from postroom_core.runtime.credentials import CredentialError, Credentials
from postroom_dispatcher.transports.smtp import SmtpTransport, session
from tests.support.mails import assert_fit_for_any_server, make_mail
from tests.support.smtp_sink import DROP, SmtpSink
from tests.support.vendors.mime_apis import TokenServer
from tests.support.vendors.server import Answer

LOGIN = {"username_env": "EMAIL_USER", "secret_env": "EMAIL_PASSWORD"}
ENVIRON = {"EMAIL_USER": "robot", "EMAIL_PASSWORD": "pässword"}
DKIM = {"selector": "mail", "private_key_env": "EMAIL_DKIM"}


def pem(key):
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A server's context and the file that vouches for it, for 127.0.0.1 only."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=Test relay")
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    unsigned = unsigned.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    path = tmp_path_factory.mktemp("tls") / "relay.pem"
    path.write_text(unsigned.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM).decode() + pem(key))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context, str(path)


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize(("security", "mechanism"), [("starttls", "PLAIN"), ("tls", "LOGIN")])
def test_mail_goes_encrypted_and_logged_in(certificate, security, mechanism, new_loop):
    async def send():
        options = {"implicit_tls": security == "tls", "login": ("robot", "pässword"), "mechanisms": mechanism}
        async with SmtpSink(tls=certificate[0], **options) as sink:
            provider = Provider(**sink.provider(security=security, ca_file=certificate[1], **LOGIN))
            transport = SmtpTransport(provider, Credentials(ENVIRON, ["*"]))
            sink.script("MAIL", None, None, DROP)
            for size in (1, 1_000_000, 1):
                outcome = await transport.send(make_mail(files=(File("a.bin", "image/png", bytes(size)),)))
                assert outcome.verdict is Verdict.ACCEPTED
            await transport.close()
        return sink

    with asyncio.Runner(loop_factory=new_loop) as runner:
        sink = runner.run(send())
    assert [(one.encrypted, one.user) for one in sink.received] == [(True, "robot")] * 3
    assert sink.connections == 2


@pytest.mark.parametrize("security", ["starttls", "tls"])
async def test_a_certificate_must_be_trusted_and_name_the_host(start_sink, connect, certificate, security):
    sink = await start_sink(tls=certificate[0], implicit_tls=security == "tls", login=("robot", "pässword"))
    for settings, code in [
        ({}, "certificate"),
        ({"host": "localhost", "ca_file": certificate[1]}, "certificate"),
        ({"ca_file": f"{certificate[1]}.missing"}, "ca_file"),
    ]:
        outcome = await connect(sink, ENVIRON, security=security, **LOGIN, **settings).send(make_mail())
        assert (outcome.verdict, outcome.code) == (Verdict.ACCOUNT_FAULT, code)
    assert {command.split()[0] for command in sink.commands} <= {"EHLO", "STARTTLS"}


@pytest.mark.parametrize("settings", [{"security": "starttls"}, LOGIN])
async def test_a_server_without_starttls_or_auth_gets_no_mail(start_sink, connect, settings):
    sink = await start_sink()
    outcome = await connect(sink, ENVIRON, ehlo_name="app.example.com", **settings).send(make_mail())
    assert (outcome.verdict, outcome.code) == (Verdict.ACCOUNT_FAULT, "not_offered")
    assert sink.commands == ["EHLO app.example.com"]


@pytest.mark.parametrize(
    ("host_name", "greeting"),
    [
        ("worker-3.example.com", "worker-3.example.com"),
        *(
            (name, "[127.0.0.1]")
            for name in (
                "localhost",
                "localhost.localdomain",
                "4f2a9c",
                "1.0.0.127.in-addr.arpa",
                "10.0.0.7",
                "a b.c",
                "",
            )
        ),
    ],
)
async def test_a_host_without_a_full_name_greets_with_its_address(
    start_sink, connect, certificate, monkeypatch, host_name, greeting
):
    monkeypatch.setattr(socket, "getfqdn", lambda: host_name)
    monkeypatch.setattr(session, "_full_host_name", session._full_host_name.__wrapped__)
    sink = await start_sink(tls=certificate[0])
    await connect(sink, security="starttls", ca_file=certificate[1]).send(make_mail())
    assert sink.commands[:3] == [f"EHLO {greeting}", "STARTTLS", f"EHLO {greeting}"]


async def test_a_login_that_the_server_quotes_is_hidden(start_sink, connect):
    sink = await start_sink(login=("robot", "other"), mechanisms="PLAIN")
    quoted = b64encode("\0robot\0pässword".encode()).decode()
    sink.script("AUTH", f"535 5.7.8 bad {quoted}")
    assert (await connect(sink, ENVIRON, **LOGIN).send(make_mail())).detail == "bad [secret]"


@pytest.fixture
async def tokens(resources):
    return await resources.enter_async_context(TokenServer())


@pytest.mark.parametrize(
    ("settings", "grant", "scope"),
    [
        ({}, "refresh_token", None),
        ({"tenant": "t"}, "refresh_token", "https://outlook.office.com/SMTP.Send offline_access"),
        ({"tenant": "t", "refresh_token_env": None}, "client_credentials", "https://outlook.office365.com/.default"),
    ],
)
async def test_one_token_serves_all_connections(start_sink, connect, tokens, settings, grant, scope):
    sink = await start_sink(login=("hello@example.com", "token-1"))
    transport = connect(sink, tokens.environ, oauth=tokens.oauth(**settings))
    await asyncio.gather(*(transport.send(make_mail()) for _ in range(3)))
    assert len(sink.received) == 3
    assert [(form["grant_type"], form.get("scope")) for form in tokens.forms] == [(grant, scope)]


async def test_a_refused_token_is_renewed_once_with_the_newest_refresh_token(start_sink, connect, tokens):
    sink = await start_sink(login=("hello@example.com", "token-2"))
    tokens.extra = {"refresh_token": "newer"}
    transport = connect(sink, tokens.environ, oauth=tokens.oauth(), max_mails_per_connection=1)
    assert (await transport.send(make_mail())).verdict is Verdict.ACCEPTED
    assert [form["refresh_token"] for form in tokens.forms] == [tokens.key, "newer"]

    sink.login = ("hello@example.com", "no token will do")
    assert (await transport.send(make_mail())).verdict is Verdict.ACCOUNT_FAULT
    assert len(tokens.forms) == 3


async def test_a_token_is_renewed_before_it_expires(start_sink, connect, tokens):
    sink = await start_sink()
    tokens.extra = {"expires_in": "30"}
    transport = connect(sink, tokens.environ, oauth=tokens.oauth(), max_mails_per_connection=1)
    for number in (1, 2):
        sink.login = ("hello@example.com", f"token-{number}")
        await transport.send(make_mail())
    assert len(sink.received) == sink.connections == 2


async def test_trouble_with_tokens_never_ends_a_mail_or_counts_as_unknown(start_sink, connect, tokens):
    transport = connect(await start_sink(), tokens.environ, oauth=tokens.oauth())
    for answer, verdict in [
        (Answer(400, {"error": "invalid_grant"}), Verdict.ACCOUNT_FAULT),
        (Answer(503), Verdict.TRANSIENT),
        (Answer(200, {"refresh_token": "t0p"}), Verdict.TRANSIENT),
        (DROP, Verdict.TRANSIENT),
    ]:
        tokens.script(answer)
        outcome = await transport.send(make_mail())
        assert outcome.verdict is verdict and outcome.code.startswith("oauth ") and "t0p" not in outcome.detail


async def test_another_implementation_verifies_the_dkim_signature(start_sink, connect):
    key, sink = rsa.generate_private_key(65537, 2048), await start_sink()
    public_key = b64encode(key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))

    def verifies(data):
        records = {b"mail._domainkey.example.com.": b"v=DKIM1; p=" + public_key}
        return dkim.verify(data, dnsfunc=lambda name, timeout: records[name])

    transport = connect(sink, {"EMAIL_DKIM": pem(key).replace("\n", "\\n")}, dkim=DKIM)
    headers = (
        ("List-Unsubscribe", "<https://example.com/u/1>"),
        ("List-Unsubscribe-Post", "List-Unsubscribe=One-Click"),
    )
    for subject, text in [
        ("Hi", "Hi"),
        ("", ""),
        ("a  b " * 40 + "c", " a \t b\t\n.\n  \n\n"),
        ("Grüße " * 30, "你好"),
    ]:
        await transport.send(make_mail(subject=subject, text=text, headers=headers, cc=["a@example.com", "b@a.test"]))
        data = sink.received[-1].data
        assert_fit_for_any_server(data)
        assert verifies(data)
    assert not verifies(data.replace(b"/u/1", b"/u/2"))
    assert not verifies(data.replace(b"One-Click", b"Two-Click"))
    assert not verifies(data.replace(b"text/plain", b"text/html"))
    assert not verifies(b"Reply-To: other@example.org\r\n" + data)


@pytest.mark.parametrize("key", ["nonsense", pem(ec.generate_private_key(ec.SECP256R1()))], ids=["text", "not_rsa"])
async def test_with_an_unusable_dkim_key_nothing_goes_unsigned(start_sink, connect, key):
    sink = await start_sink()
    with pytest.raises(CredentialError, match="EMAIL_DKIM must hold"):
        await connect(sink, {"EMAIL_DKIM": key}, dkim=DKIM).send(make_mail())
    assert not sink.received
