import json
import time
from dataclasses import asdict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic_core import to_json

from postroom.plugins import ChannelMessage
from postroom_dispatcher.channels.push.gateway import fit_to_size
from tests.support.notification_harness import PHONE
from tests.support.stand_ins import Apns, Fcm, fcm_error, pem, private_key
from tests.support.vendors.server import Answer


@pytest.fixture
async def services(notifier, stand_in):
    apns, fcm = await stand_in(Apns), await stand_in(Fcm)
    await notifier.topic("push", sections={"push_apps": [apns.settings(), fcm.settings()]})
    return {"ios": apns, "android": fcm}


async def deliveries(notifier, id):
    return [(one["state"], one["code"]) for one in (await notifier.why(id, "push"))["deliveries"]]


async def test_each_device_gets_one_delivery_within_4_kb_on_a_shared_connection_and_token(notifier, services):
    for number in range(12):
        await notifier.add_device("ios", f"{number:064X}")
    assert (await notifier.add_device("android"))["id"] == (await notifier.add_device("android"))["id"]
    id = await notifier.notify(body="检查 " * 6000, payload={"order": 17}, expires_at="2199-01-01T00:00:00Z")
    await notifier.notify()

    apns, fcm = services.values()
    assert await deliveries(notifier, id) == [("SENT", "200")] * 13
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
    fitted = fit_to_size(ChannelMessage(**ids, title=title, body=body, url=url, payload={"v": value}), asdict)
    assert len(to_json(fitted)) <= 4096
    assert body.startswith(fitted["body"].removesuffix("…")) and fitted["payload"] in ({}, {"v": value})


async def test_a_dead_token_is_switched_off_without_a_dead_letter(notifier, services):
    services["ios"].script(Answer(410, {"reason": "Unregistered"}))
    services["android"].script(fcm_error(404, "UNREGISTERED"))
    for app in services:
        await notifier.add_device(app)
    id = await notifier.notify()
    assert sorted(await deliveries(notifier, id)) == [
        ("SUPPRESSED", "404 UNREGISTERED"),
        ("SUPPRESSED", "410 Unregistered"),
    ]
    assert all(one["disabled_at"] for one in (await notifier.call("GET", "/users/pat/devices"))["items"])
    assert (
        await notifier.decision(id, "push") == await notifier.decision(await notifier.notify(), "push") == "no_address"
    )
    assert (await notifier.call("GET", "/deliveries/dead-letters"))["items"] == []

    await notifier.add_device("ios")
    services["ios"].script(Answer(410, {"reason": "Unregistered", "timestamp": int(time.time() - 60) * 1000}))
    await notifier.notify()
    assert await deliveries(notifier, await notifier.notify()) == [("SENT", "200")], (
        "it was registered after it had died"
    )


async def test_a_refusal_that_may_be_our_own_fault_keeps_the_device(notifier, services):
    services["ios"].script(Answer(400, {"reason": "BadDeviceToken"}))
    services["android"].script(fcm_error(400, "INVALID_ARGUMENT"))
    for app in services:
        await notifier.add_device(app)
    assert {state for state, _ in await deliveries(notifier, await notifier.notify())} == {"DEAD_LETTER"}
    assert await deliveries(notifier, await notifier.notify()) == [("SENT", "200")] * 2


async def test_an_expired_credential_is_renewed_within_the_attempt(notifier, services):
    for app in services:
        await notifier.add_device(app)
    await notifier.notify()
    services["ios"].script(Answer(403, {"reason": "ExpiredProviderToken"}))
    services["android"].granted.append("one that replaces ours")
    assert await deliveries(notifier, await notifier.notify()) == [("SENT", "200")] * 2
    assert len({one.headers["authorization"] for one in services["ios"].requests}) == 2


@pytest.mark.parametrize("readable", [True, False])
async def test_a_wrong_key_holds_the_app_and_spends_no_attempt(notifier, services, environ, readable):
    environ["EMAIL_APNS_KEY"] = pem(private_key("ec", "theirs")) if readable else "nonsense"
    environ["EMAIL_FCM_ACCOUNT"] = (
        services["android"].service_account(private_key("rsa", "theirs")) if readable else "{"
    )
    for app in services:
        await notifier.add_device(app)
    codes = ["400 invalid_grant", "403 InvalidProviderToken"] if readable else ["credential"] * 2
    assert sorted(await deliveries(notifier, await notifier.notify())) == [("WAITING", code) for code in codes]
    assert await notifier.count("delivery WHERE channel = 'push' AND spent = 0") == 2
    assert await notifier.count("destination_health WHERE unhealthy_since IS NOT NULL") == 2


async def test_a_device_that_changes_hands_gets_nothing_meant_for_its_last_owner(notifier, services):
    device = await notifier.add_device("ios")
    await notifier.submit()
    await notifier.dispatch("fan_out")
    await notifier.add_device("ios", PHONE.upper(), user="lee")
    await notifier.dispatch()
    assert not services["ios"].requests
    await notifier.call("DELETE", f"/users/pat/devices/{device['id']}", expect=404)
    await notifier.call("DELETE", f"/users/lee/devices/{device['id']}")
    for app, token in [("ios", "../../not-hexadecimal"), ("windows", PHONE)]:
        await notifier.call("POST", "/users/pat/devices", {"app": app, "token": token}, 422)
