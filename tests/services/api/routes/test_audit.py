import csv
import json

import pytest
from sqlalchemy.exc import DBAPIError

from postroom_cli.operator import local_caller
from postroom_core.access.audit import audit
from postroom_core.admin import audit_log, messages, rekey
from postroom_core.email.search import MessageFilter
from postroom_core.runtime.database import is_outage
from postroom_core.runtime.keyring import generate_key
from postroom_core.runtime.resources import Runtime
from tests.support.command_line import output_of
from tests.support.harness import mail


async def listed(client, **query):
    response = await client.get("/audit", params=query)
    assert response.status_code == 200, response.text
    return response.json()["items"][::-1]


async def test_a_bound_admin_sees_the_entries_of_its_tenants_and_no_others(api, harness):
    await harness.add_tenants("a", "b")
    root = await api.client("admin", name="root")
    of_a = await api.client("admin", name="ada", tenants=["a"])
    of_both = await api.client("admin", name="bob", tenants=["a", "b"])
    ids = [(await harness.submit(mail(tenant=tenant))).message_id for tenant in ("a", "b", "default")]
    for id in ids:
        await root.post(f"/emails/{id}/cancel")

    async def seen(client, **query):
        return [(one["action"], one["target"], one["tenant"]) for one in await listed(client, **query)]

    own = [("key.create", "2", "a"), ("message.cancel", ids[0], "a")]
    assert await seen(of_a) == await seen(root, tenant="a") == own
    assert await seen(of_both) == [own[0], ("key.create", "3", None), own[1], ("message.cancel", ids[1], "b")]
    assert [one["target"] for one in await listed(root, actor="key:root")] == ids
    exported = (await of_a.get("/audit/export?format=jsonl&tenant=a")).text.splitlines()
    assert [json.loads(line)["action"] for line in exported] == ["key.create", "message.cancel", "audit.export"]


async def test_an_export_is_whole_safe_in_a_spreadsheet_and_audited(api, harness, environ, admin, monkeypatch):
    monkeypatch.setattr(audit_log, "EXPORT_PAGE", 2)
    targets = ["=1+1", 'a";b', "plain", "é", "old", "new"]
    async with harness.runtime.database.transaction() as connection:
        for target in targets:
            await audit(connection, "test", "thing.change", target, {"note": "one\ntwo"})
    for target, day in (("old", "2020-01-01"), ("new", "2999-01-01")):
        await harness.sql(f"UPDATE audit_entry SET created_at = '{day} 00:00Z' WHERE target = '{target}'")
    client, wanted = await api.client("admin"), {"action": "thing.change", "since": "2020-01-02", "until": "2999-01-01"}

    over_http = (await client.get("/audit/export", params=wanted)).text
    rows = list(csv.DictReader(over_http.splitlines()))
    assert [row["target"] for row in rows] == ["'=1+1", *targets[1:4]]
    assert json.loads(rows[0]["detail"]) == {"note": "one\ntwo"}
    options = [word for name, value in wanted.items() for word in (f"--{name}", value)]
    assert await output_of(environ, "audit", "export", *options) == over_http
    await admin.open("/audit")
    await admin.press("Filter", **wanted)
    lines = (await admin.press("Export JSON Lines")).response.text.splitlines()
    assert [json.loads(line)["target"] for line in lines] == targets[:4]

    exports = await listed(client, action="audit.export")
    assert [(one["target"], one["detail"]["action"]) for one in exports] == [
        (format, "thing.change") for format in ("csv", "csv", "jsonl")
    ]
    printed = await output_of(environ, "audit")
    assert ("audit.export" in printed, "TENANT" in printed) == (True, False)


async def test_every_search_by_address_is_recorded_once_and_without_the_address(api, harness, operator):
    await harness.submit(mail(to="pat.doe@example.com"))
    client, root = await api.client("view", name="app"), await api.client("admin")
    address = "Pat.Doe@example.com"
    by_route = {
        f"/emails?address={address}": "messages",
        f"/refusals?address={address}": "refusals",
        f"/parked?address={address}": "parked commands",
        f"/suppressions?address={address}": "suppressions",
        f"/users/{address}": "users",
        f"/notifications?user_id={address}": "notifications",
    }
    for path in (*by_route, *by_route, "/emails?address=at.doe@example.com", "/users/pat", "/emails"):
        assert (await client.get(path)).status_code in (200, 404), path
    person = await operator("view")
    for text in (f"Pat <{address}>", "pat.d", "order-17"):
        await person.search(text)
    await person.open("/suppressions")
    await person.press("Filter", search="@example.com")
    assert (await root.get("/audit/export", params={"actor": address, "target": address})).status_code == 200

    assert await harness.count("audit_entry WHERE action = 'address.search'") == len(by_route) + 4
    assert "pat" not in str(await harness.sql("SELECT * FROM audit_entry")).lower()
    found = await listed(root, address="pat.doe@example.com")
    assert [
        (one["actor"].partition("#")[0], one["target"].partition(":")[0], one["detail"]["among"]) for one in found
    ] == [
        *(("key:app", "address", among) for among in by_route.values()),
        ("key:ada", "address", "everything"),
        ("key:ada", "part", "everything"),
        ("key:ada", "part", "suppressions"),
        ("key:shop", "address", "audit log"),
    ]

    await harness.sql("UPDATE audit_entry SET created_at = created_at - interval '11 minutes'")
    await client.get(f"/emails?address={address}")
    assert len(await listed(root, address=address, actor="key:app")) == len(by_route) + 1


async def test_searches_are_found_after_a_rotation_and_refused_while_they_cannot_be_recorded(harness, environ):
    caller, by_address, page = local_caller(), MessageFilter(address="pat@example.com"), {"before": None, "limit": 9}
    await messages.find(harness.runtime, caller, by_address, **page)
    new_key = generate_key()
    async with Runtime(environ | {"POSTROOM_SECRET_KEYS": f"{new_key},{environ['POSTROOM_SECRET_KEYS']}"}) as both:
        await rekey.rekey(both, caller)
    async with Runtime(environ | {"POSTROOM_SECRET_KEYS": new_key}) as rotated:
        found = await audit_log.find(rotated, caller, audit_log.AuditFilter(address="pat@example.com"), **page)
        assert [one.detail["among"] for one in found] == ["audit log", "messages"]

    url = environ["POSTROOM_DATABASE_URL"] + "?options=-c%20default_transaction_read_only%3Don"
    async with Runtime(environ | {"POSTROOM_DATABASE_URL": url}) as read_only:
        assert await messages.find(read_only, caller, MessageFilter(key="order-17"), **page) == []
        with pytest.raises(DBAPIError, check=is_outage):
            await messages.find(read_only, caller, by_address, **page)
