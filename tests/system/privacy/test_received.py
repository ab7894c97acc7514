"""Retention, erasure, export, rekeying and the deletion of a tenant, for received mail."""

import asyncio
from datetime import timedelta

import pytest
from sqlalchemy import text

from postroom.errors import ConflictError, NotFoundError
from postroom_cli.operator import local_caller
from postroom_core.admin import inbound, inbound_content, tenants, webhook_inbox
from postroom_core.admin.export.received import REPORT, UNPROVEN
from postroom_core.admin.export.state import WITHHELD
from postroom_core.admin.rekey import RekeyCounts, rekey
from postroom_core.inbound.arrivals import Checks
from postroom_core.runtime.keyring import generate_key
from postroom_core.runtime.resources import Runtime
from postroom_core.storage import deletion
from postroom_core.storage.key_check import sample_newest
from postroom_core.storage.retention import AfterDecision
from postroom_core.storage.scans import scan_decrypted
from postroom_core.storage.tables import HEADINGS, declared
from tests.support.filled_database import let_pass, purge, tables_naming
from tests.support.harness import Harness
from tests.support.people import erase_as_foreseen, exported
from tests.support.received import arrive, attempted, dsn, letter, process_inbox, token_address

PAT, SAM, LEE = "pat@example.com", "sam@example.com", "lee@example.com"
NORTH = "desk@north.example"
ROUTES = [{"name": "support", "to": "support@example.com"}, {"name": "north", "to": NORTH, "tenant": "north"}]


@pytest.fixture(autouse=True)
async def routes(harness):
    await harness.apply({"tenants": [{"name": "north"}], "inbound_routes": ROUTES})


@pytest.fixture
def reply(harness):
    async def reply(sent, text="Yes", process=True, **fields):
        address = token_address(harness.runtime, "reply", sent)
        return await arrive(harness, letter(text, to=address, **fields), address, process=process)

    return reply


async def stored(harness, table="inbound_message"):
    return {id for (id,) in await harness.sql(f"SELECT id FROM {table}")}


async def readable(harness):
    return await stored(harness, "inbound_content")


async def fail_entry(harness, id):
    await harness.sql("UPDATE delivery SET state = 'DEAD_LETTER', finished_at = now() WHERE id = :id", id=id)


async def test_content_follows_bodies_and_what_waits_for_an_operator_stays_a_week(harness, runtime, environ, reply):
    async def lost_after(interval):
        before = await readable(harness)
        await let_pass(harness, interval)
        await purge(runtime)
        return before - await readable(harness)

    environ["POSTROOM_KEEP_BODIES_DAYS"] = "3"
    reset = await attempted(harness, category="SECURITY")
    late, moved, waiting = [await arrive(harness, letter(), "postmaster") for _ in range(3)]
    routed, rejected = await arrive(harness, letter()), await arrive(harness, letter(), checks=Checks(spam=True))
    quoting = {await reply(reset), await reply(reset, Auto_Submitted="auto-replied")}
    quoting.add(await reply(reset, sender=SAM))
    # A bounce without a token is tied to nothing, and returns the whole reset.
    returned = f"Message-ID: {reset.rfc_message_id}\r\nSubject: Hello".encode()
    quoting.add(await arrive(harness, dsn().replace(b"Subject: Hello", returned), "postmaster"))
    failed, pending = [await arrive(harness, letter(), "postmaster", process=False) for _ in range(2)]
    await fail_entry(harness, failed)
    await inbound.route(runtime, local_caller(), moved, message_id=int(reset.message_id))
    await inbound.reject(runtime, local_caller(), moved, withdraw=True)

    assert await lost_after("22 hours") == set()
    assert await lost_after("2 hours") == {*quoting, moved}
    assert await lost_after("49 hours") == {routed, rejected}
    assert await lost_after("3 days") == set()
    await inbound.route(runtime, local_caller(), late, route="support")
    assert await lost_after("1 day") == {waiting, failed}
    assert await lost_after("49 hours") == {late}
    assert failed not in await stored(harness)
    with pytest.raises(ConflictError, match="nothing to route"):
        await inbound.route(runtime, local_caller(), waiting, route="support")

    assert await lost_after("90 days") == set()
    assert await stored(harness) == {late, routed, min(quoting), pending}
    # Its wait for an operator begins only now.
    await process_inbox(harness)
    assert await lost_after("6 days") == set()
    environ["POSTROOM_KEEP_MESSAGES_DAYS"] = "60"
    assert await lost_after("2 days") == {pending}
    assert await stored(harness) == {pending}


async def test_a_batch_is_small_in_bytes_and_steps_over_a_mail_that_is_being_routed(harness, runtime, monkeypatch):
    monkeypatch.setattr(deletion, "BATCH_BYTES", 15_000)
    held, *_ = [await arrive(harness, letter("A line.\n" * 1000), process=False) for _ in range(6)]
    await process_inbox(harness)
    await let_pass(harness, "31 days")
    (batch,) = [
        rule.batch(table, timedelta(30)) for table, rule in declared(AfterDecision) if rule.job == "received_bodies"
    ]
    async with runtime.database.transaction() as routing:
        await routing.execute(text("UPDATE inbound_message SET decided_at = now() WHERE id = :id"), {"id": held})
        async with runtime.database.transaction() as connection:
            assert [await batch(connection, 100) for _ in range(3)] == [(2, True), (2, True), (1, False)]
    await purge(runtime)
    assert await readable(harness) == {held}


async def test_erasing_deletes_their_mail_and_the_content_of_what_names_them(harness, runtime, reply):
    own, shared, other = (
        await attempted(harness),
        await attempted(harness, to=[PAT, SAM]),
        await attempted(harness, to=SAM, linked_record={"table": "user", "id": PAT}),
    )
    await arrive(harness, letter(sender="Pat <PAT@example.com>"), sender="SRS0=example.com=pat@forward.example")
    await reply(own, sender="pat.private@example.org")
    naming = {
        await reply(shared, sender=SAM),
        await arrive(harness, letter(sender=SAM, files=[("list.csv", PAT.encode())])),
        await arrive(harness, letter(sender=SAM), PAT),
        await arrive(harness, dsn(PAT), "postmaster"),
        await arrive(harness, b"\xff unreadable " + PAT.encode()),
    }
    kept = {await reply(other, sender=SAM), await arrive(harness, letter(sender=LEE), sender=PAT)}

    erased = await erase_as_foreseen(runtime, [PAT])
    assert (erased.received, erased.other_received, erased.inbox_payloads, erased.unfinished) == (2, 5, 2, [])
    assert (await stored(harness), await readable(harness)) == (naming | kept, kept)
    assert await tables_naming(runtime, PAT) == await tables_naming(runtime, "=pat@") == set()
    assert await harness.count("inbound_message WHERE linked_id = '[erased]'") == 1
    assert not any((await erase_as_foreseen(runtime, [PAT])).counts.values())

    # Every mail to a route names its address.
    assert (await erase_as_foreseen(runtime, ["support@example.com"])).configuration == ["inbound_route"]
    assert await readable(harness) == kept


async def test_an_unread_complaint_holds_up_the_erasure_and_is_not_lost(harness, runtime):
    address = token_address(runtime, "bounce", await attempted(harness, tenant="north"), 0)
    token = address.partition("@")[0].partition("+")[2]
    for raw, to in [(dsn("hidden@example.org"), address), (dsn("hidden@example.org", token=token), None)]:
        id = await arrive(harness, raw, to, process=False)
        await fail_entry(harness, id)
        with pytest.raises(ConflictError, match=f"nothing was erased.*inbox entry {id}"):
            await erase_as_foreseen(runtime, [PAT])
        with pytest.raises(ConflictError, match=r"has yet to be processed$"):
            await erase_as_foreseen(runtime, [PAT], ["north"])
        assert (await erase_as_foreseen(runtime, [PAT], ["south"])).received == 0
        await webhook_inbox.discard(runtime, local_caller(), id)

    await arrive(harness, dsn(), address, process=False)
    await process_inbox(harness)
    unrelated = await arrive(harness, letter(sender=SAM), process=False)
    erased = await erase_as_foreseen(runtime, [PAT])
    assert (erased.suppressions_kept, erased.other_received) == (1, 0)
    assert await tables_naming(runtime, PAT) == set()
    assert unrelated in await readable(harness)


async def test_a_stranger_cannot_hold_up_an_erasure_by_naming_the_address(harness, runtime):
    await attempted(harness, tenant="north")
    await attempted(harness)
    in_text = await arrive(harness, letter(PAT, sender=SAM), NORTH, process=False)
    in_envelope = await arrive(harness, letter(sender=SAM), sender=PAT, process=False)

    erased = await erase_as_foreseen(runtime, [PAT], ["north"])
    assert (erased.messages, erased.unfinished) == (1, [f"received mail {in_text}"])
    erased = await erase_as_foreseen(runtime, [PAT])
    assert (erased.messages, set(erased.unfinished)) == (1, {f"received mail {id}" for id in (in_text, in_envelope)})
    await process_inbox(harness)
    assert (await erase_as_foreseen(runtime, [PAT])).unfinished == []
    assert (await readable(harness), await tables_naming(runtime, PAT)) == ({in_envelope}, set())


async def test_within_a_tenant_only_its_mail_is_exported_and_erased(harness, runtime):
    verified = {"sender": PAT, "checks": Checks(dmarc="pass")}
    ids = {to: await arrive(harness, letter(to), to, **verified) for to in (NORTH, "support@example.com", "postmaster")}
    naming = {to: await arrive(harness, letter(PAT, sender=SAM), to, sender=PAT) for to in ids}

    assert [one["tenant"] for one in (await exported(runtime, PAT))["received_mail"]] == ["north", "default", None]
    export = await exported(runtime, PAT, ["north"])
    assert len(export["received_mail"]) == 1 and "postmaster" not in export.text
    assert (await erase_as_foreseen(runtime, [NORTH], ["north"])).other_received == 0
    erased = await erase_as_foreseen(runtime, [PAT], ["north"])
    assert (erased.received, erased.other_received) == (1, 1)
    left = {*ids.values(), *naming.values()} - {ids[NORTH], naming[NORTH]}
    assert (
        await readable(harness) == await stored(harness, "email_webhook_inbox WHERE sealed_payload IS NOT NULL") == left
    )


async def test_an_export_holds_what_they_wrote_and_nothing_that_only_claims_it(harness, runtime, reply):
    raw = letter("Grüße", Subject="../A question", files=[("a.bin", b"\0\xff")])
    await arrive(harness, raw)
    await reply(own := await attempted(harness), "I am away", Auto_Submitted="auto-replied")
    await reply(await attempted(harness, category="SECURITY"), "zq7")
    await arrive(harness, dsn("zq7@example.com").replace(b"mailer-daemon@mx.", b"pat@"), checks=Checks(dmarc="pass"))
    forged = [
        await reply(await attempted(harness, to=SAM, linked_record={"table": "user", "id": "zq7"}), "zq7"),
        await arrive(harness, letter("zq7"), checks=Checks(dmarc="fail")),
    ]
    await inbound.route(runtime, local_caller(), forged[1], route="support")
    await reply(own, f"zq7, ask {PAT}", sender=SAM)

    export = await exported(runtime, PAT)
    question, away, *_ = records = export["received_mail"]
    assert [one["content"] for one in records] == ["included"] * 2 + [WITHHELD, REPORT] + [UNPROVEN] * 2
    assert (export.files[question["file"]], export.files[question["text_file"]].decode().strip()) == (raw, "Grüße")
    assert (question["subject"], question["file"].count("/"), away["answers"]) == ("../A question", 1, own.message_id)
    assert records[-1].keys() == {"id", "received_at", "content"}
    assert "zq7" not in export.text and "sam" not in export.text
    assert '2  are in the folder "received"' in export.index


async def test_mail_and_tokens_outlive_the_old_key(harness, runtime, environ, sink):
    sent, new = await attempted(harness), generate_key()
    bounces, replies = token_address(runtime, "bounce", sent, 0), token_address(runtime, "reply", sent)
    read = await arrive(harness, letter("Read"))
    racing, unread = [await arrive(harness, letter("Unread"), process=False) for _ in range(2)]
    # Rekeying a heading must not load the mail beside it, which may be 40 MiB.
    assert ["sealed_mail" in row._fields async for row, _ in scan_decrypted(runtime, HEADINGS)] == [False]

    async with Runtime(environ | {"POSTROOM_SECRET_KEYS": f"{new},{environ['POSTROOM_SECRET_KEYS']}"}) as rotating:
        async with runtime.database.transaction() as processor:
            heading = HEADINGS.seal(runtime.keyring, b'{"subject": "Raced"}', id=racing)
            write = text("UPDATE inbound_content SET sealed_heading = :heading WHERE id = :id")
            await processor.execute(write, {"heading": heading, "id": racing})
            first = await asyncio.wait_for(rekey(rotating, local_caller()), 60)
        second = await rekey(rotating, local_caller())
    counts = [done.by_table["inbound_content"] for done in (first, second)]
    assert counts == [RekeyCounts(moved=3, left=1), RekeyCounts(moved=2)]

    async with Runtime(environ | {"POSTROOM_SECRET_KEYS": new}) as rotated:
        assert (await inbound_content.read_body(rotated, local_caller(), racing)).subject == "Raced"
        after = Harness(rotated, sink)
        answer = await arrive(after, letter("Answer"), replies)
        await arrive(after, dsn(), bounces)
        for id, words in ((read, "Read"), (unread, "Unread"), (answer, "Answer")):
            assert (await inbound_content.read_body(rotated, local_caller(), id)).text.strip() == words
        found = await inbound.get(rotated, local_caller(), answer)
        assert (found.status, found.message_id, (await after.message(sent)).status) == (
            "ROUTED",
            sent.message_id,
            "BOUNCED",
        )

    # The key check goes by received mail even when nothing else is left.
    await harness.sql(
        "WITH keys AS (DELETE FROM lasting_key), old AS (DELETE FROM idempotency_key) DELETE FROM delivery"
    )
    async with runtime.database.autocommit() as connection:
        assert (await sample_newest(connection, runtime.keyring)).ring_is_wrong


async def test_a_new_tenant_of_the_same_name_gets_none_of_the_old_ones_mail(harness, runtime):
    routes = [*ROUTES, {"name": "rest", "to": "*@north.example"}]
    file = {"tenants": [{"name": "north"}], "inbound_routes": routes}
    await harness.apply(file)
    await arrive(harness, letter(), NORTH)
    unread = await arrive(harness, letter(), NORTH, process=False)
    assert "the route north" in (await tenants.delete(runtime, local_caller(), "north", wait=True)).still_named_by

    warnings = [one.detail for one in await harness.apply(file) if one.action == "warn"]
    assert len(warnings) == 1 and "its tenant was deleted" in warnings[0]
    later = await arrive(harness, letter(), NORTH)
    rows = await harness.sql("SELECT id, status, tenant FROM inbound_message ORDER BY id")
    assert rows == [(unread, "UNMATCHED", ""), (later, "UNMATCHED", "")]
    with pytest.raises(NotFoundError):
        await inbound.route(runtime, local_caller(), later, route="north")

    await harness.apply(file | {"inbound_routes": [ROUTES[1] | {"name": "new-north"}]})
    assert (await inbound.get(runtime, local_caller(), await arrive(harness, letter(), NORTH))).tenant == "north"
