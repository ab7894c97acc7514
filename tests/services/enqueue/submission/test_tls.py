import asyncio
import signal
import smtplib
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from structlog.testing import capture_logs

from postroom_cli.stack.ports import free_port
from postroom_core.runtime.settings import SettingError
from postroom_core.smtp_server import server
from postroom_enqueue.submission import service
from postroom_enqueue.submission.settings import SmtpSettings
from tests.support.waiting import until


def certify(tmp_path):
    """The settings for a self-signed certificate."""
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    (tmp_path / "cert.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))
    (tmp_path / "key.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return {"POSTROOM_SMTP_CERTIFICATE_FILE": f"{tmp_path}/cert.pem", "POSTROOM_SMTP_KEY_FILE": f"{tmp_path}/key.pem"}


@pytest.fixture
def files(tmp_path):
    return certify(tmp_path)


@pytest.fixture
def trust(files):
    return ssl.create_default_context(cafile=files["POSTROOM_SMTP_CERTIFICATE_FILE"])


def test_wrong_settings_are_named(files):
    def problem(host, **environ):
        with pytest.raises(SettingError) as raised:
            SmtpSettings.read(environ).certificate(host)
        return str(raised.value)

    for host in ("0.0.0.0", "::", "mail.example.com"):
        assert "in the clear" in problem(host)
    assert "TLS needs it" in problem("::1", POSTROOM_SMTP_SECURITY="TLS")
    assert "No such file" in problem("localhost", POSTROOM_SMTP_CERTIFICATE_FILE="missing.pem")
    assert "unencrypted key" in problem("localhost", **files | {"POSTROOM_SMTP_KEY_FILE": ""})


async def test_beyond_loopback_nothing_comes_before_starttls(start_smtp, files, trust, monkeypatch):
    monkeypatch.setattr(service, "is_loopback", lambda _: False)
    smtp = await start_smtp(**files)
    line = await smtp.greeted()
    offers = await line.say("EHLO app")
    assert "STARTTLS" in offers and "AUTH" not in offers
    assert (await line.log_in(smtp.key)).startswith("530 ")
    assert (await line.say("STARTTLS")).startswith("220 ")
    await line.writer.start_tls(trust, server_hostname="127.0.0.1")
    assert "AUTH LOGIN PLAIN" in await line.say("EHLO app")
    assert (await line.log_in(smtp.key)).startswith("235 ")
    assert "QUEUED" in await line.send(b"Subject: x\r\n\r\nx")


async def test_a_failed_handshake_gives_its_place_back(start_smtp, files):
    smtp = await start_smtp(POSTROOM_SMTP_MAX_CONNECTIONS="1", **files)
    line = await smtp.greeted()
    await line.say("STARTTLS")
    line.writer.write(b"EHLO app\r\n")
    await line.reader.read()
    await smtp.greeted()


async def test_implicit_tls(start_smtp, harness, files, trust):
    smtp = await start_smtp(POSTROOM_SMTP_SECURITY="tls", **files)

    def send():
        with smtplib.SMTP_SSL("127.0.0.1", smtp.port, "app", context=trust) as client:
            client.login("anyone", smtp.key)
            client.sendmail("hello@example.com", "pat@example.com", "Subject: x\n\nx")

    await asyncio.to_thread(send)
    assert await harness.count("email_message") == 1


async def test_a_renewed_certificate_is_taken_up_once_its_key_is_there_too(
    start_smtp, files, trust, tmp_path, monkeypatch
):
    monkeypatch.setattr(server, "CERTIFICATE_SECONDS", 0.01)
    smtp = await start_smtp(POSTROOM_SMTP_SECURITY="tls", **files)

    async def is_trusted_by(context):
        with suppress(ssl.SSLCertVerificationError):
            _, writer = await asyncio.open_connection("127.0.0.1", smtp.port, ssl=context)
            writer.close()
            return True

    (renewed := tmp_path / "renewed").mkdir()
    new_trust = ssl.create_default_context(cafile=certify(renewed)["POSTROOM_SMTP_CERTIFICATE_FILE"])
    with capture_logs() as logs:
        (renewed / "cert.pem").replace(tmp_path / "cert.pem")
        await until(lambda: any(entry.get("loop") == "smtp_certificate" for entry in logs))
    assert await is_trusted_by(trust)
    (renewed / "key.pem").replace(tmp_path / "key.pem")
    await until(lambda: is_trusted_by(new_trust))


async def test_the_real_process_finishes_a_mail_over_starttls_after_sigterm(harness, key, start_service, files, trust):
    port = free_port()
    process = await start_service("smtp", POSTROOM_SMTP_PORT=str(port), **files)

    def connect():
        client = smtplib.SMTP("127.0.0.1", port, "app", timeout=30)
        client.starttls(context=trust)
        client.login("anyone", key)
        return client

    def send():
        with connect() as idle, connect() as client:
            client.mail("hello@example.com")
            client.rcpt("Secret@example.com")
            process.process.send_signal(signal.SIGTERM)
            assert idle.getreply()[0] == 421
            assert client.data("Subject: Secret\n\n" + "Secret\n" * 100_000)[0] == 250
            idle.close()
            client.close()

    await asyncio.to_thread(send)
    assert await asyncio.wait_for(process.process.wait(), 10) == 0
    assert await harness.count("email_message") == 1
    assert not [line for line in process.output if "Secret" in line or key in line or '"warning"' in line]
