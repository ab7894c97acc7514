import asyncio
import hashlib

from postroom_core.email.intake import EmailHandler
from postroom_core.intake.command import receive
from postroom_core.intake.idempotency import IdempotencyKeys
from postroom_core.intake.intake import Intake
from postroom_core.runtime.keyring import generate_key
from postroom_core.runtime.resources import Runtime
from tests.support.harness import Harness, encoded, mail

KEYED = mail(idempotency_key="order:17:shipped")


async def test_a_repeat_gets_the_first_result_even_after_its_provider_has_gone(harness):
    first = await harness.submit(KEYED | {"provider": "relay"})
    await harness.configure(providers=[harness.sink.provider(name="other", from_address="a@example.org")])
    reordered = dict(reversed(KEYED.items())) | {"provider": "relay", "cc": None, "source": "another host"}
    assert await harness.submit(reordered) == first.model_copy(update={"status": "DUPLICATE"})


async def test_other_content_under_the_same_key_is_a_conflict(harness):
    await harness.submit(KEYED)
    conflict = await harness.submit(KEYED | {"text": "Other"})
    assert (conflict.status, [reason.code for reason in conflict.reasons]) == ("REFUSED", ["idempotency_conflict"])
    assert (await harness.count("email_message"), await harness.count("command_refusal")) == (1, 1)


async def test_repeats_inside_one_array(harness):
    results = await harness.submit([KEYED | {"to": "nonsense"}, KEYED, KEYED, KEYED | {"text": "Other"}])
    assert [result.status for result in results] == ["REFUSED", "QUEUED", "DUPLICATE", "REFUSED"]
    assert results[1].message_id == results[2].message_id


async def test_replicas_that_race_with_keys_in_opposite_orders_store_each_once(harness):
    commands = [mail(idempotency_key=f"k{number}") for number in range(200)]
    replicas = [Harness(harness.runtime, harness.sink) for _ in range(4)]
    results = await asyncio.gather(*(one.submit(commands[:: (-1) ** at]) for at, one in enumerate(replicas)))
    for same in zip(*(found[:: (-1) ** at] for at, found in enumerate(results)), strict=True):
        assert sorted(result.status for result in same) == ["DUPLICATE"] * 3 + ["QUEUED"]
        assert len({result.message_id for result in same}) == 1
    assert await harness.count("email_message") == 200


async def test_the_message_id_comes_from_the_key_and_the_producer(harness):
    default, shop = await harness.submit(KEYED), await harness.submit(KEYED, "shop")
    assert default.rfc_message_id == f"<{hashlib.sha256(b'order:17:shipped').hexdigest()[:32]}@example.com>"
    scoped = hashlib.sha256(b"shop\0order:17:shipped").hexdigest()[:32]
    assert (shop.status, shop.rfc_message_id) == ("QUEUED", f"<{scoped}@example.com>")


async def test_without_a_key_the_carriers_id_and_the_content_serve_as_one(harness):
    async def statuses(commands, message_id):
        return [result.status for result in await harness.submit(commands, message_id=message_id)]

    assert await statuses([mail(), mail()], "m-1") == ["QUEUED", "QUEUED"]
    assert await statuses([mail(), mail(text="Other")], "m-1") == ["DUPLICATE", "QUEUED"]
    assert await statuses([mail()], "m-2") == await statuses([mail()], None) == await statuses([mail()], None)
    assert await harness.count("(SELECT DISTINCT rfc_message_id FROM email_message) AS ids") == 6


async def test_trying_again_after_a_lost_commit_stores_nothing_twice(harness):
    commands = receive(encoded(mail()), "default").commands
    (first,), (second,) = await harness.intake.submit(commands), await harness.intake.submit(commands)
    assert first.message_id == second.message_id


async def test_keys_hold_across_a_rotation(harness, environ):
    await harness.submit(KEYED)
    async with Runtime(
        environ | {"POSTROOM_SECRET_KEYS": f"{generate_key()},{environ['POSTROOM_SECRET_KEYS']}"}
    ) as new:
        commands = receive(encoded([KEYED, KEYED | {"text": "Other"}]), "default").commands
        assert [one.status for one in await Intake(new, EmailHandler(new)).submit(commands)] == ["DUPLICATE", "REFUSED"]


async def test_a_dry_run_stores_nothing(harness):
    results = await harness.intake.check(receive(encoded([KEYED, mail(to="nonsense")]), "default").commands)
    assert [(result.status, result.message_id) for result in results] == [("QUEUED", None), ("REFUSED", None)]
    for table in ("delivery", "idempotency_key", "command_refusal"):
        assert await harness.count(table) == 0


async def test_a_command_has_the_hashes_that_earlier_releases_stored(runtime):
    body = '{"to": "pat@example.com", "cc": null, "source": "a", "variables": {"z": 19.90, "a": ["é", 1e2, 7, true]}}'
    (command,) = receive(body.encode(), "shop", message_id="m-1").commands
    command.tenant = "default"
    key = IdempotencyKeys(runtime.keyring, "email").of(command)
    assert key.hash.hex() == "549466fd337ce265ea736ae1b50837384e030aa3e7f43975d77c3b43302ed9c8"
    assert key.fingerprint.hex() == "7ef9feec0445e55d3300ee1e3573531c33c8ded0e18f6fd37bb8f6760f659c4b"
