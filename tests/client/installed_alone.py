"""The steps of `make client`. They run in environments that hold the client, but neither the server nor pytest."""

import asyncio
import importlib
import os
import pkgutil
import re
import socket
import sys
import time
import uuid
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from importlib import metadata
from importlib.util import find_spec
from urllib.parse import urlsplit

import httpx

import postroom
from postroom import ApiError, AsyncClient, Attachment, Client, Email, NamedAddress, Notification, User
from postroom.testing import FakeAsyncClient, FakeClient

DEPENDENCIES = ("aio-pika", "httpx", "joserfc", "pydantic")
SERVER_MODULES = ("postroom_core", "postroom_cli", "sqlalchemy", "asyncpg", "faststream", "fastapi", "botocore")


@contextmanager
def raises(kind, words):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"expected {kind.__name__}: {words}")


def check_packages():
    assert sorted(re.match(r"[\w-]+", line)[0] for line in metadata.requires("postroom-client")) == [*DEPENDENCIES]
    files = metadata.files("postroom-client")
    assert {file.parts[0] for file in files if not file.parts[0].endswith(".dist-info")} == {"postroom"}
    assert "py.typed" in [file.name for file in files]
    assert not list(filter(find_spec, SERVER_MODULES))
    for module in pkgutil.walk_packages(postroom.__path__, "postroom."):
        if module.name != "postroom.plugins":
            importlib.import_module(module.name)
    with raises(ImportError, "needs the Postroom server"):
        importlib.import_module("postroom.plugins")
    installed = list(metadata.distributions())
    megabytes = sum(file.size or 0 for one in installed for file in one.files) / 1e6
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in DEPENDENCIES)
    print(f"Python {sys.version.split()[0]}, {versions}: {len(installed)} packages, {megabytes:.0f} MB")


def engine():
    import sqlalchemy

    assert sqlalchemy.__version__.startswith("2.0.")
    return sqlalchemy.create_engine(os.environ["POSTROOM_OUTBOX_DATABASE_URL"].replace("://", "+psycopg://", 1))


def create_outbox():
    with engine().begin() as connection:
        connection.connection.execute(os.environ["OUTBOX_SQL"])


def new_mail():
    """It uses each kind of field that pydantic has to convert."""
    return Email(
        from_=NamedAddress(name="Shop", address="hello@example.com"),
        to=["Pat <pat@bücher.example>"],
        subject=uuid.uuid4().hex,
        text="Hi",
        attachments=[Attachment(filename="a.bin", content=b"\xff\x00")],
        expires_at=datetime.now(UTC) + timedelta(hours=1),
        linked_record={"table": "orders", "id": 17},
    )


def arrived(subject):
    with httpx.Client(base_url=f"{os.environ['MAILPIT_URL']}/api/v1", trust_env=False) as mailpit:
        deadline = time.monotonic() + 30
        while not (found := mailpit.get("/search", params={"query": f"subject:{subject}"}).json()["messages"]):
            assert time.monotonic() < deadline, "the mail did not arrive"
            time.sleep(0.05)
        return mailpit.get(f"/message/{found[0]['ID']}").json()


def check_arrival(email):
    got = arrived(email.subject)
    assert (got["From"]["Name"], got["Attachments"][0]["Size"]) == ("Shop", 2), got


def send_and_repeat(client):
    email = new_mail()
    first = client.send(email, bulk=True)
    again = client.send(email.model_copy(update={"idempotency_key": first.idempotency_key}), bulk=True, wait=True)
    assert again.result.status == "DUPLICATE", again
    assert client.send(Email(to="nonsense"), wait=True).result.reasons[0].code == "invalid_address"
    return email, again.result.message_id


def use_the_api(url):
    with Client(url) as client:
        email, id = send_and_repeat(client)
        check_arrival(email)
        message = client.get_email(id)
        assert message.lane == "bulk"
        assert [one.id for one in client.find_emails(rfc_message_id=message.rfc_message_id)] == [id]
        name, declared = f"t{uuid.uuid4().hex}", [{"name": "total", "type": "number"}, {"name": "day"}]
        assert client.ensure_template(name, subject=name, body="{{total}} {{day}}", variables=declared)
        variables = {"total": Decimal("19.90"), "day": date(2027, 3, 14)}
        result = client.send(Email(to="pat@example.com", template=name, variables=variables)).result
        assert result.status == "QUEUED", result
        assert "19.90 2027-03-14" in arrived(name)["Text"]
        notification = Notification(topic="none", recipients=[User(user_id=7, time_zone="Asia/Calcutta"), "role:a"])
        assert [reason.code for reason in client.notify(notification).result.reasons] == ["unknown_topic"]
    with Client(url, api_key="wrong") as client, raises(ApiError, "unknown or has been revoked"):
        client.send(new_mail())


def use_the_broker(url):
    with Client(url) as client:
        check_arrival(send_and_repeat(client)[0])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for wrong_url, timeout, words in (
            (url.replace(urlsplit(url).password, "wrong"), 30, "user or password"),
            (f"{url}missing", 30, "virtual host"),
            (f"amqp://127.0.0.1:{closed.getsockname()[1]}/", 0.3, "did not confirm"),
        ):
            with Client(wrong_url, timeout=timeout) as client, raises(postroom.PostroomError, words):
                client.send(new_mail())


async def use_asyncio():
    for client in (AsyncClient(), FakeAsyncClient()):
        async with client:
            assert (await client.send(new_mail(), wait=True)).result.status == "QUEUED"


def use_no_key():
    """Every other step has the key from `postroom dev`, and is accepted only because it seals."""
    key = os.environ.pop("POSTROOM_SEALING_KEY")
    with Client() as client:
        assert client.send(new_mail(), wait=True).result.reasons[0].code == "sealing_required"
    os.environ["POSTROOM_SEALING_KEY"] = key


def send():
    use_no_key()
    use_the_broker(os.environ["POSTROOM_BROKER_URL"])
    use_the_api(f"http://127.0.0.1:{os.environ['POSTROOM_API_PORT']}")
    asyncio.run(use_asyncio())
    fake = FakeClient()
    email, id = send_and_repeat(fake)
    assert (fake.sent, fake.get_email(id).lane) == ([email], "bulk")
    with engine().begin() as connection:
        postroom.add_to_outbox(connection, email)
    check_arrival(email)
    print(
        f"With pydantic {metadata.version('pydantic')}, sealed mail arrived through the broker, the API and the outbox"
    )


{"check-packages": check_packages, "create-outbox": create_outbox, "send": send}[sys.argv[1]]()
