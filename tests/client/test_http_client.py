import asyncio

import pytest

from postroom import ApiError, AsyncClient, Client, Email, Notification, PostroomError, UnconfirmedError, User
from postroom_api import service
from postroom_cli.stack.ports import free_port


def hello(key):
    return Email(to="pat@example.com", subject="Hello", text="Hi", idempotency_key=key)


async def test_sending_and_finding(api):
    async with AsyncClient(api.url, api_key=await api.key("send")) as client:
        receipts = await client.send_many([*(hello(f"order:{n}") for n in range(210)), Email(to="nonsense")], bulk=True)
        assert [receipt.result.status for receipt in receipts[-2:]] == ["QUEUED", "REFUSED"]
        first = receipts[0].result
        message = await client.get_email(first.message_id)
        assert (message.status, message.lane, message.producer) == ("QUEUED", "bulk", "shop")
        assert [one.id for one in await client.find_emails(rfc_message_id=first.rfc_message_id)] == [message.id]
        assert len({one.id for one in await client.find_emails(key_prefix="order:", limit=205)}) == 205
        with pytest.raises(ApiError) as missing:
            await client.get_email("999999")
        assert missing.value.status == 404
        assert [(await client.cancel_email(message.id)).status for _ in range(2)] == ["CANCELLED"] * 2


async def test_ensure_template_creates_once(api):
    def start_twice(key):
        with Client(api.url, api_key=key) as client:
            return [client.ensure_template("hello", subject=subject, body="Hi") for subject in ("First", "Second")]

    assert await asyncio.to_thread(start_twice, await api.key("manage")) == [True, False]
    stored = await (await api.client("view")).get("/templates/hello/versions/1")
    assert (stored.json()["status"], stored.json()["content"]["subject"]) == ("ACTIVE", "First")


async def test_notifying_both_ways(api, harness, start_sending, broker_url):
    await harness.configure(topics=[{"name": "news", "default_channels": ["in_app"]}])
    await start_sending()
    notification = Notification(topic="news", recipients=[User(user_id="pat")], title="Hello")
    for client in (AsyncClient(broker_url), AsyncClient(api.url, api_key=await api.key("send"))):
        async with client:
            assert (await client.notify(notification, wait=True)).result.status == "QUEUED"


async def test_a_send_waits_for_an_api_that_is_starting(api, serve):
    port = free_port()
    url, key = f"http://127.0.0.1:{port}", await api.key("send")
    async with AsyncClient(url, api_key=key, timeout=0.2) as client:
        with pytest.raises(UnconfirmedError) as unconfirmed:
            await client.send(hello("k"))
    assert unconfirmed.value.idempotency_keys == ["k"]
    async with AsyncClient(url, api_key=key) as client:
        receipt, _ = await asyncio.gather(client.send(hello("k")), serve(service.serve, POSTROOM_API_PORT=str(port)))
    assert receipt.result.status == "QUEUED"


async def test_mistakes_in_setting_up_are_named(api, broker_url):
    with pytest.raises(PostroomError, match="POSTROOM_API_KEY is not set"):
        AsyncClient(api.url)
    with pytest.raises(PostroomError, match="API's URL"):
        await AsyncClient(broker_url).get_email("1")
    async with AsyncClient(api.url, api_key="wrong") as client:
        with pytest.raises(ApiError, match="unknown or has been revoked"):
            await client.send(hello("k"))
