import csv
import json

from postroom_core.access.audit import audit
from postroom_core.admin import audit_log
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
    assert "audit.export" in await output_of(environ, "audit")
