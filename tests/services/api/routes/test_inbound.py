import asyncio
import json
from datetime import UTC, datetime
from urllib.parse import quote

import pytest

from postroom import AsyncClient, Client, Email
from postroom_api import downloads
from postroom_core.inbound import content
from postroom_core.runtime.byte_limit import ByteLimit
from tests.support.console import dispatch
from tests.support.harness import mail
from tests.support.received import arrive, letter
from tests.support.waiting import until

TICKET = {"table": "tickets", "id": "42"}
CONTENT = ("body", "attachments/0", "raw")


@pytest.fixture(autouse=True)
async def _configured(harness):
    await harness.add_tenants("north", "south")
    routes = [
        {"name": "support", "to": "support@example.com", "producer": "helpdesk"},
        {"name": "north", "to": "desk@north.example", "tenant": "north"},
        {"name": "south", "to": "desk@south.example", "tenant": "south"},
    ]
    await harness.configure(inbound_routes=routes, endpoints=[{"name": "bus", "events": "email.received"}])


async def send(harness, producer="shop", **fields):
    result = await harness.submit(mail(**fields), producer)
    await dispatch(harness.runtime)
    return result


async def reply(harness, sent, sender="pat@example.com", files=(("lab.pdf", b"%PDF"),), **fields):
    raw = letter("My result.", sender=sender, In_Reply_To=sent.rfc_message_id, files=files, **fields)
    return str(await arrive(harness, raw, "nobody@example.org"))


async def ids(client, **query):
    return [item["id"] for item in (await client.get("/inbound", params=query)).json()["items"]]


async def audited(harness):
    rows = await harness.sql("SELECT action, target, tenant FROM audit_entry WHERE action LIKE 'inbound.%' ORDER BY id")
    return [tuple(row) for row in rows]


async def announced(harness):
    return [json.loads(body)["data"] for (body,) in await harness.sql("SELECT body FROM status_event ORDER BY id")]


async def test_a_producer_reads_only_its_routed_mail_and_every_read_is_audited(api, harness):
    sent = await send(harness, linked_record=TICKET, tenant="north")
    own, waiting = await reply(harness, sent, Subject="Diagnosis"), await reply(harness, sent, "eve@example.org")
    other = await reply(harness, await send(harness, "billing"))
    shop, also_viewer = await api.client("send"), await api.client("send", "view")

    assert (await ids(shop), await ids(shop, status="UNMATCHED")) == ([own], [])
    assert await ids(also_viewer) == [other, waiting, own]
    shown = await shop.get(f"/inbound/{own}")
    expected = {"status": "ROUTED", "message_id": sent.message_id, "linked_record": TICKET, "tenant": "north"}
    assert shown.json().items() >= expected.items()
    assert not [word for word in ("Diagnosis", "lab.pdf", "result") if word in shown.text]
    for id in (waiting, other):
        assert (await shop.get(f"/inbound/{id}")).status_code == 404
        for part in CONTENT:
            assert [(await one.get(f"/inbound/{id}/{part}")).status_code for one in (shop, also_viewer)] == [404, 403]
    assert await audited(harness) == []

    body, file, raw = [await shop.get(f"/inbound/{own}/{part}") for part in CONTENT]
    fields = body.json()
    assert (fields["subject"], fields["from"]["address"]) == ("Diagnosis", "pat@example.com")
    assert (fields["reply_text"].strip(), fields["attachments"][0]["filename"]) == ("My result.", "lab.pdf")
    assert (file.content, b"Subject: Diagnosis" in raw.content) == (b"%PDF", True)
    for download in (file, raw):
        headers = [download.headers[name] for name in ("content-type", "x-content-type-options", "cache-control")]
        assert headers == ["application/octet-stream", "nosniff", "no-store"]
        assert download.headers["content-disposition"].startswith("attachment; ")
    assert await audited(harness) == [(f"inbound.read_{part}", own, "north") for part in ("body", "attachment", "raw")]
    assert (await shop.get(f"/inbound/{own}/attachments/1")).status_code == 404

    await harness.sql("ALTER TABLE audit_entry ADD CONSTRAINT fault CHECK (false) NOT VALID")
    assert {(await shop.get(f"/inbound/{own}/{part}")).status_code for part in CONTENT} == {500}


async def test_filters_and_catching_up_through_the_client(api, harness):
    sent = await send(harness, linked_record=TICKET)
    late, first = await reply(harness, sent, "eve@example.org"), await reply(harness, sent)
    away = await reply(harness, sent, Auto_Submitted="auto-replied")
    new = str(await arrive(harness, letter(sender="kim@example.com")))
    admin, caught_up = await api.client("admin", name="ops"), datetime.now(UTC)
    for query, expected in [
        ({"status": "routed"}, [new, first]),
        ({"kind": "auto_reply"}, [away]),
        ({"route": "support"}, [new]),
        ({"producer": "helpdesk"}, [new]),
        ({"message_id": sent.message_id, "limit": 1, "cursor": away}, [first]),
        ({"linked_table": "tickets", "linked_id": "42"}, [away, first, late]),
        ({"sender": "EVE@example.org"}, [late]),
        ({"tenant": "north"}, []),
        ({"since": caught_up.isoformat()}, []),
        ({"until": "2020-01-01"}, []),
    ]:
        assert await ids(admin, **query) == expected, query
    assert await harness.count("audit_entry WHERE action = 'address.search'") == 1
    assert (await admin.get("/inbound", params={"from": "eve@example.org"})).status_code == 422

    await admin.post(f"/inbound/{late}/route")
    key = await api.key("send")
    async with AsyncClient(api.url, api_key=key) as client:
        assert [one.id for one in await client.find_inbound(decided_since=caught_up, limit=None)] == [late]

    def read():
        with Client(api.url, api_key=key) as client:
            assert [one.id for one in client.find_inbound(status="ROUTED", linked_id=42)] == [first, late]
            assert client.get_inbound(late).matched_by == "operator"
            assert client.get_inbound_body(late).from_.address == "eve@example.org"
            assert client.get_inbound_attachment(late, 0) == b"%PDF"
            assert client.get_inbound_raw(late).startswith(b"From: eve@")

    await asyncio.to_thread(read)


async def test_routing_is_announced_once_and_can_be_withdrawn(api, harness):
    sent, other = await send(harness), await send(harness, "billing", tenant="south", linked_record=TICKET)
    id, admin = await reply(harness, sent, "eve@example.org"), await api.client("admin", name="ops")
    path, billing = f"/inbound/{id}", await api.client("send", name="billing")

    async with harness.runtime.database.transaction() as connection:
        await connection.exec_driver_sql("SELECT FROM inbound_message FOR UPDATE")
        racing = asyncio.gather(*(admin.post(f"{path}/route", json={"message_id": other.message_id}) for _ in "ab"))

        async def both_wait():
            blocked = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
            return await harness.count(blocked) == 2

        await until(both_wait)
    assert sorted(answer.status_code for answer in await racing) == [200, 409]
    (event,) = await announced(harness)
    expected = {"inbound_id": id, "message_id": other.message_id, "producer": "billing", "linked_record": TICKET}
    assert event.items() >= (expected | {"tenant": "south"}).items()
    assert await audited(harness) == [("inbound.route", id, "south"), ("inbound.route", id, "default")]
    assert await ids(billing) == [id]

    assert (await admin.post(f"{path}/reject")).status_code == 409
    withdrawn = (await admin.post(f"{path}/reject", json={"withdraw": True})).json()
    assert [withdrawn[name] for name in ("status", "reason", "producer")] == ["REJECTED", "operator", None]
    assert (await billing.get(f"{path}/body")).status_code == 404
    for body, status in [({}, 409), ({"route": "x"}, 404), ({"route": "support", "message_id": 1}, 422)]:
        assert (await admin.post(f"{path}/route", json=body)).status_code == status
    routed = (await admin.post(f"{path}/route", json={"route": "support"})).json()
    names = ("status", "reason", "tenant", "producer", "message_id", "linked_record")
    assert [routed[name] for name in names] == ["ROUTED", None, "default", "helpdesk", None, None]


async def test_nobody_routes_mail_to_themselves_or_beyond_their_tenants(api, harness):
    sent, foreign = await send(harness, tenant="north"), await send(harness, tenant="south")
    tied, untied = await reply(harness, sent, "eve@example.org"), str(await arrive(harness, letter(), "x@example.org"))
    shop, manager = await api.client("manage", "send"), await api.client("manage", name="ops")
    north = await api.client("admin", name="north", tenants=["north"])
    for client, id, body, status in [
        (shop, tied, {}, 403),
        (shop, untied, {"message_id": sent.message_id}, 403),
        (manager, untied, {"route": "support"}, 403),
        (north, untied, {"route": "north"}, 404),
        (north, tied, {"route": "south"}, 404),
        (north, tied, {"message_id": foreign.message_id}, 404),
    ]:
        assert (await client.post(f"/inbound/{id}/route", json=body)).status_code == status, (id, body)
    assert (await announced(harness), await ids(north)) == ([], [tied])
    assert [one["name"] for one in (await north.get("/inbound/routes")).json()["items"]] == ["north"]
    assert (await manager.post(f"/inbound/{tied}/route")).json()["producer"] == "shop"

    await harness.sql("UPDATE inbound_route SET deleted_tenant = 'north' WHERE name = 'north'")
    assert (await north.get("/inbound/routes")).json()["items"] == []
    assert [one["name"] for one in (await manager.get("/inbound/routes")).json()["items"] if one["closed"]] == ["north"]


async def test_mail_that_cannot_be_read_is_shown_and_can_be_downloaded(api, harness):
    admin, damaged = await api.client("admin"), b"X: " + b"y" * 100_000
    unreadable = await arrive(harness, damaged)
    cut = await arrive(harness, letter(files=[("a.pdf", b"%PDF")]), problem="too_large")
    new = await arrive(harness, letter(Subject="Unread"), process=False)

    refused = await admin.get(f"/inbound/{unreadable}/body")
    assert (refused.status_code, "download the raw mail" in refused.text) == (409, True)
    assert (await admin.get(f"/inbound/{unreadable}/raw")).content == damaged
    assert (await admin.post(f"/inbound/{cut}/route")).json()["incomplete"] is True
    assert content.CUT_SHORT in (await admin.get(f"/inbound/{cut}/body")).json()["problems"]
    assert (await admin.get(f"/inbound/{cut}/attachments/0")).status_code == 409

    assert (await admin.get(f"/inbound/{new}/body")).json()["subject"] == "Unread"
    assert (await admin.post(f"/inbound/{new}/route", json={"route": "support"})).status_code == 409
    assert (await admin.post(f"/inbound/{new}/reject")).status_code == 409
    await harness.sql("UPDATE delivery SET state = 'DEAD_LETTER', finished_at = now() WHERE id = :id", id=new)
    assert (await admin.delete(f"/webhook-inbox/{new}")).status_code == 204
    assert await ids(admin, status="UNMATCHED") == [str(new), str(unreadable)]

    await harness.sql("DELETE FROM inbound_content")
    assert (await admin.get(f"/inbound/{cut}")).json()["has_content"] is False
    for part in CONTENT:
        assert "has been deleted" in (await admin.get(f"/inbound/{cut}/{part}")).text


async def test_a_stalled_download_holds_its_room_until_it_is_cut_off(api, harness, monkeypatch):
    raw = letter() + b"A line of text.\r\n" * 1_000_000
    path, admin = f"/inbound/{await arrive(harness, raw, process=False)}/raw", await api.client("admin")
    monkeypatch.setattr(content, "_ROOM", ByteLimit(len(raw)))
    monkeypatch.setattr(content, "ROOM_SECONDS", 0.05)

    async def is_served():
        return (await admin.get(path)).content == raw

    async with admin.stream("GET", path):
        assert (await admin.get(path)).status_code == 503
    await until(is_served)

    monkeypatch.setattr(content, "ROOM_SECONDS", 20)
    monkeypatch.setattr(downloads, "DOWNLOAD_SECONDS", 0.2)
    async with admin.stream("GET", path):
        monkeypatch.setattr(downloads, "DOWNLOAD_SECONDS", 60)
        assert await is_served()


async def test_a_download_has_the_name_that_the_body_lists(api, harness):
    id = await arrive(harness, letter(files=[('../Befund ä; "50%"\u202efdp.exe', b"MZ")]))
    admin = await api.client("admin")
    (listed,) = (await admin.get(f"/inbound/{id}/body")).json()["attachments"]
    assert listed["filename"] == "Befund ä; _50%__fdp.exe"
    assert (await admin.get(f"/inbound/{id}/attachments/0")).headers["content-disposition"] == (
        f"attachment; filename=\"Befund __ _50___fdp.exe\"; filename*=UTF-8''{quote(listed['filename'])}"
    )


async def test_a_routes_producer_reads_and_answers_a_reply_to_another_producers_mail_that_came_there(api, harness):
    sent = await send(harness, reply_to="support@example.com")
    id, _ = str(await arrive(harness, letter(In_Reply_To=sent.rfc_message_id))), await reply(harness, sent)
    helpdesk, shop = await api.client("send", name="helpdesk"), await api.client("send")
    assert await ids(helpdesk) == await ids(helpdesk, producer="helpdesk") == [id]
    assert (await announced(harness))[0].items() >= {"producer": "shop", "route_producer": "helpdesk"}.items()
    assert [(await one.get(f"/inbound/{id}/body")).status_code for one in (helpdesk, shop)] == [200, 200]
    assert (await harness.submit(mail(in_reply_to=id), "helpdesk")).status == "QUEUED"
    await (await api.client("manage")).post(f"/inbound/{id}/reject", json={"withdraw": True})
    assert await harness.count("inbound_message WHERE route_producer IS NOT NULL") == 0
    assert await harness.count("audit_entry WHERE detail ->> 'withdrawn_from' = 'shop, helpdesk'") == 1


async def test_a_routes_producer_does_not_get_a_reply_to_another_producers_password_reset(api, harness):
    reset = await send(harness, category="SECURITY", reply_to="support@example.com")
    id = await arrive(harness, letter(In_Reply_To=reset.rfc_message_id, Subject="Re: Your code is 123456"))
    helpdesk, manager = await api.client("send", name="helpdesk"), await api.client("manage", name="ops")
    assert (await manager.get(f"/inbound/{id}")).json()["reason"] == "answers_security"
    assert (await manager.post(f"/inbound/{id}/route")).json()["producer"] == "shop"
    assert (await helpdesk.get(f"/inbound/{id}/body")).status_code == 404
    (reason,) = (await harness.submit(mail(in_reply_to=id, subject=None), "shop")).reasons
    assert "may repeat that of SECURITY mail" in reason.message


async def test_a_helpdesk_answers_new_mail_with_the_usual_settings(api, harness, sink):
    await arrive(harness, letter(Subject="Parking", Message_ID="<1@example.com>"))
    (event,) = await announced(harness)
    async with AsyncClient(api.url, api_key=await api.key("send", name="helpdesk")) as client:
        body = await client.get_inbound_body(event["inbound_id"])
        await client.send(Email(in_reply_to=event["inbound_id"], subject=f"Re: {body.subject}", text="It is free."))
    await dispatch(harness.runtime)
    (answer,) = sink.received
    assert [answer.message[name] for name in ("To", "In-Reply-To")] == ["pat@example.com", "<1@example.com>"]
