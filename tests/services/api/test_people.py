"""Exporting and erasing through the API and the console."""

import asyncio
import re

from postroom_api import people_runs
from tests.support.harness import mail
from tests.support.people import Unzipped
from tests.support.waiting import until

PAT = "pat@example.com"


async def test_an_admin_exports_counts_and_erases_within_the_tenants_of_the_key_or_the_request(api, harness):
    await harness.add_tenants("clinic", "gym")
    await harness.submit([mail(tenant=tenant, subject=tenant) for tenant in ("default", "clinic", "gym")])
    admin, bound = await api.client("admin"), await api.client("admin", tenants=["clinic"])

    async def subjects(client, **query):
        reply = await client.post("/people/export", json={"address": f"Pat <{PAT}>"}, params=query)
        assert reply.headers["content-type"] == "application/zip"
        export = Unzipped(reply.content)
        assert ("It covers only" in export.index) == (client is bound or bool(query))
        return [one["Subject"] for one in export.mails]

    async def erase(client, query=None, **body):
        return await client.post("/people/erase", json={"addresses": [PAT]} | body, params=query)

    assert (await subjects(bound), await subjects(admin, tenant="gym")) == (["clinic"], ["gym"])
    assert (await erase(admin, dry_run=True)).json().items() >= {"dry_run": True, "messages": 3}.items()
    assert (await erase(admin, {"dry_run": "true"})).status_code == 422
    assert (await erase(bound, {"tenant": "gym"}, dry_run=False)).status_code == 403
    for wrong in ("zq7", "erased@erased.invalid"):
        refused = await erase(admin, addresses=[PAT, wrong], dry_run=False)
        assert (refused.is_client_error, wrong in refused.text) == (True, False)
    assert (await erase(bound, dry_run=False)).json().items() >= {"messages": 1, "tenants": ["clinic"]}.items()
    assert await subjects(admin) == ["default", "gym"]
    audited = await harness.sql(
        "SELECT action, target, tenant FROM audit_entry WHERE action LIKE 'person.%' ORDER BY id"
    )
    assert [(action, tenant) for action, _, tenant in audited] == [
        *(("person.export", "clinic"), ("person.export", "gym"), ("person.erase_dry_run", None)),
        *(("person.erase", "clinic"), ("person.export", None)),
    ]
    assert {target for _, target, _ in audited} == {"p***@example.com"}


async def test_the_console_erases_only_what_a_dry_run_has_shown(admin, harness):
    await harness.add_tenants("clinic")
    await harness.submit([mail(), mail(tenant="clinic")])
    assert "/people" in (await admin.open("/people")).links
    assert "it has no @" in await admin.press("Show what erasing would delete", address="pat")
    download = await admin.http.post("/people/export", data={"csrf": admin.csrf, "address": PAT})
    assert len(Unzipped(download.content).mails) == 2
    unconfirmed = await admin.http.post("/people/erase", data={"csrf": admin.csrf, "address": PAT, "person": PAT})
    assert unconfirmed.status_code == 404

    await admin.open("/people?tenant=clinic")
    shown = await admin.press("Show what erasing would delete", address=PAT)
    assert "Messages deleted 1" in shown and "belongs to no tenant" in shown
    sealed = re.search('name="person" value="(.+?)"', shown.response.text)[1]
    wider = await admin.http.post("/people/erase", data={"csrf": admin.csrf, "person": sealed})
    assert "covered other tenants" in wider.text
    assert await harness.count("email_message") == 2
    assert "The person is erased" in await admin.press("Erase for good")
    assert await harness.sql("SELECT tenant FROM email_message") == [("default",)]


async def test_a_tenants_runs_are_limited_and_leave_room_for_others(api, harness, runtime, monkeypatch):
    monkeypatch.setattr(people_runs, "MAX_RUNS", 3)
    await harness.add_tenants("clinic")
    admin, bound = await api.client("admin"), await api.client("admin", tenants=["clinic"])

    def export(client, address=PAT):
        return client.post("/people/export", json={"address": address})

    def dry_run(client):
        return client.post("/people/erase", json={"addresses": [PAT], "dry_run": True})

    async def all_have_begun():
        return await harness.count("audit_entry WHERE action LIKE 'person.%'") == 3

    assert (await export(bound, "erased@erased.invalid")).status_code == 422
    async with runtime.database.transaction() as holder:
        # An export reads this table only once its response has begun.
        await holder.exec_driver_sql("LOCK notification_message")
        running = asyncio.gather(export(bound), export(bound), export(admin))
        await until(all_have_begun)
        assert [(await dry_run(client)).status_code for client in (bound, admin)] == [429, 503]
    assert [one.status_code for one in await running] == [200] * 3
    assert [(await run(bound)).status_code for run in (dry_run, dry_run, export)] == [200] * 3
