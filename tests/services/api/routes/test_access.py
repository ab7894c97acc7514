import pytest

from postroom_core.access.authenticator import WRONG_KEYS_PER_MINUTE
from postroom_core.config.sections import ConfigurationError
from tests.support.harness import ask, mail

HELLO = {"name": "hello", "subject": "Hello", "body": "Hi"}


def codes(result):
    return [reason["code"] for reason in result["reasons"]]


async def test_a_key_is_stored_hashed_and_stops_working_when_revoked(api, harness):
    admin, nobody = await api.client("admin"), await api.client()
    made = (await admin.post("/keys", json={"name": "billing", "permissions": ["manage"]})).json()
    bearer = {"Authorization": f"Bearer {made['key']}"}
    assert (await nobody.get("/me", headers=bearer)).json()["permissions"] == ["view", "support", "manage"]
    assert made["key"][-20:] not in repr(await harness.sql("SELECT * FROM api_key")) + (await admin.get("/keys")).text
    await admin.post(f"/keys/{made['id']}/revoke")
    assert (await nobody.get("/me", headers=bearer)).status_code == 401


async def test_guessing_is_slowed_without_locking_out_a_known_key(api):
    known, nobody = await api.client("view"), await api.client()
    await known.get("/me")
    guesses = [{"Authorization": f"Bearer guess{number}"} for number in range(WRONG_KEYS_PER_MINUTE + 1)]
    statuses = [(await nobody.get("/me", headers=guess)).status_code for guess in guesses]
    assert statuses == [401] * WRONG_KEYS_PER_MINUTE + [429]
    assert (await known.get("/me")).status_code == 200


async def test_a_producers_limits_hold_over_http_and_on_the_broker(api, harness, start_sending, broker):
    limits = {"templates": ["hello"], "senders": ["hello@example.com"], "max_per_day": 1}
    producers = [{"name": "shop", **limits}, {"name": "default", **limits}]
    await harness.configure(templates=[HELLO, HELLO | {"name": "other"}], producers=producers)
    await start_sending()
    shop = await api.client("send")
    allowed = {"to": "pat@example.com", "template": "hello"}
    commands = [mail(), allowed | {"template": "other"}, allowed | {"from": "boss@example.com"}, allowed, allowed]
    over_http = [(await shop.post("/emails", json=command)).json() for command in commands]
    on_the_broker = [await ask(broker, command) for command in commands]
    assert [one["status"] for one in over_http] == ["REFUSED", "REFUSED", "REFUSED", "QUEUED", "REFUSED"]
    assert list(map(codes, over_http[:-1])) == list(map(codes, on_the_broker[:-1]))
    assert (codes(over_http[-1]), codes(on_the_broker[-1])) == (["quota_exceeded"], ["quota_delayed"])


async def test_only_an_admin_lifts_a_complaint(api):
    manager, admin = await api.client("manage"), await api.client("admin")
    await manager.post("/suppressions", json={"address": "pat@example.com", "reason": "complaint"})
    lifting = {"address": "pat@example.com", "lift_complaint": True}
    assert (await manager.post("/suppressions/remove", json=lifting)).status_code == 403
    await admin.post("/suppressions/remove", json={"address": "pat@example.com"})
    assert len((await admin.get("/suppressions")).json()["items"]) == 1
    await admin.post("/suppressions/remove", json=lifting)
    assert (await admin.get("/suppressions")).json()["items"] == []


@pytest.mark.parametrize("catch_all", ["default", "*"])
async def test_limits_cannot_be_escaped_by_leaving_out_the_user_id(harness, catch_all):
    shop = {"name": "shop", "senders": ["@shop.example.com"]}
    with pytest.raises(ConfigurationError, match="needs an entry named default or"):
        await harness.configure(producers=[shop])
    assert await harness.count("producer") == 0
    await harness.configure(producers=[shop, {"name": catch_all, "templates": []}])
    assert (await harness.submit(mail())).status == "REFUSED"
    await harness.configure(producers=[])
