import json
import time
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic_core import to_json

from postroom.plugins import ChannelMessage
from postroom_dispatcher.channels.notifications.push.fitting import fit
from tests.notifications.desk import PHONE
from tests.notifications.stand_ins import Apns, Fcm, fcm_error, pem, private_key
from tests.support.vendors.server import Answer


@pytest.fixture
async def services(desk, stand_in):
    apns, fcm = await stand_in(Apns), await stand_in(Fcm)
    await desk.topic("push", sections={"push_apps": [apns.settings(), fcm.settings()]})
    return {"ios": apns, "android": fcm}


async def deliveries(desk, id):
    return [(one["state"], one["code"]) for one in (await desk.why(id, "push"))["deliveries"]]


async def test_each_device_gets_one_delivery_within_4_kb_on_a_shared_connection_and_token(desk, services):
    for number in range(12):
        await desk.add_device("ios", f"{number:064X}")
    assert (await desk.add_device("android"))["id"] == (await desk.add_device("android"))["id"]
    id = await desk.notify(body="检查 " * 6000, payload={"order": 17}, expires_at="2199-01-01T00:00:00Z")
    await desk.notify()

    apns, fcm = services.values()
    assert await deliveries(desk, id) == [("SENT", "200")] * 13
    assert sorted(one["to"] for one in apns.delivered[:12]) == [f"{number:064x}" for number in range(12)]
    assert apns.delivered[0]["body"].endswith("…") and 4000 < len(apns.requests[0].body) <= 4096
    assert apns.delivered[0]["payload"] == json.loads(fcm.delivered[0]["payload"]) == {"order": 17}
    assert apns.requests[0].headers["apns-expiration"] == "7226582400"
    assert fcm.requests[0].json["message"]["android"]["ttl"] == "2419200s"
    assert apns.connections == len({one.headers["authorization"] for one in apns.requests}) == len(fcm.granted) == 1


words = st.builds(str.__mul__, st.text(min_size=1, max_size=4), st.integers(0, 2000))


@given(words, words, words, words)
def test_any_message_fits(title, body, url, value):
    ids = {"id": "1", "notification_id": "2", "topic": "t" * 100, "severity": "INFO", "user_id": "u", "address": None}
    fitted = fit(ChannelMessage(**ids, title=title, body=body, url=url, payload={"v": value}), asdict)
    assert len(to_json(fitted)) <= 4096
    assert body.startswith(fitted["body"].removesuffix("…")) and fitted["payload"] in ({}, {"v": value})


async def test_a_dead_token_is_switched_off_without_a_dead_letter(desk, services):
    services["ios"].script(Answer(410, {"reason": "Unregistered"}))
    services["android"].script(fcm_error(404, "UNREGISTERED"))
    for app in services:
        await desk.add_device(app)
    id = await desk.notify()
    assert sorted(await deliveries(desk, id)) == [
        ("SUPPRESSED", "404 UNREGISTERED"),
        ("SUPPRESSED", "410 Unregistered"),
    ]
    assert all(one["disabled_at"] for one in (await desk.call("GET", "/users/pat/devices"))["items"])
    assert await desk.decision(id, "push") == await desk.decision(await desk.notify(), "push") == "no_address"
    assert (await desk.call("GET", "/deliveries/dead-letters"))["items"] == []

    await desk.add_device("ios")
    services["ios"].script(Answer(410, {"reason": "Unregistered", "timestamp": int(time.time() - 60) * 1000}))
    await desk.notify()
    assert await deliveries(desk, await desk.notify()) == [("SENT", "200")], "it was registered after it had died"


async def test_a_refusal_that_may_be_our_own_fault_keeps_the_device(desk, services):
    services["ios"].script(Answer(400, {"reason": "BadDeviceToken"}))
    services["android"].script(fcm_error(400, "INVALID_ARGUMENT"))
    for app in services:
        await desk.add_device(app)
    assert {state for state, _ in await deliveries(desk, await desk.notify())} == {"DEAD_LETTER"}
    assert await deliveries(desk, await desk.notify()) == [("SENT", "200")] * 2


async def test_an_expired_credential_is_renewed_within_the_attempt(desk, services):
    for app in services:
        await desk.add_device(app)
    await desk.notify()
    services["ios"].script(Answer(403, {"reason": "ExpiredProviderToken"}))
    services["android"].granted.append("one that replaces ours")
    assert await deliveries(desk, await desk.notify()) == [("SENT", "200")] * 2
    assert len({one.headers["authorization"] for one in services["ios"].requests}) == 2


@pytest.mark.parametrize("readable", [True, False])
async def test_a_wrong_key_holds_the_app_and_spends_no_attempt(desk, services, environ, readable):
    environ["EMAIL_APNS_KEY"] = pem(private_key("ec", "theirs")) if readable else "nonsense"
    environ["EMAIL_FCM_ACCOUNT"] = (
        services["android"].service_account(private_key("rsa", "theirs")) if readable else "{"
    )
    for app in services:
        await desk.add_device(app)
    codes = ["400 invalid_grant", "403 InvalidProviderToken"] if readable else ["credential"] * 2
    assert sorted(await deliveries(desk, await desk.notify())) == [("WAITING", code) for code in codes]
    assert await desk.count("delivery WHERE channel = 'push' AND spent = 0") == 2
    assert await desk.count("destination_health WHERE unhealthy_since IS NOT NULL") == 2


async def test_a_device_that_changes_hands_gets_nothing_meant_for_its_last_owner(desk, services):
    device = await desk.add_device("ios")
    await desk.submit()
    await desk.dispatch("fan_out")
    await desk.add_device("ios", PHONE.upper(), user="lee")
    await desk.dispatch()
    assert not services["ios"].requests
    await desk.call("DELETE", f"/users/pat/devices/{device['id']}", expect=404)
    await desk.call("DELETE", f"/users/lee/devices/{device['id']}")
    for app, token in [("ios", "../../not-hexadecimal"), ("windows", PHONE)]:
        await desk.call("POST", "/users/pat/devices", {"app": app, "token": token}, 422)
