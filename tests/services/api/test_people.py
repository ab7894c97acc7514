"""Exporting and erasing through the API and the console."""

from tests.support.harness import mail
from tests.support.people import Unzipped

PAT = "pat@example.com"


async def test_an_admin_exports_counts_and_erases_within_the_tenants_of_the_key_or_the_request(api, harness):
    await harness.add_tenants("clinic", "gym")
    await harness.submit([mail(tenant=tenant, subject=tenant) for tenant in ("default", "clinic", "gym")])
    admin, bound = await api.client("admin"), await api.client("admin", tenants=["clinic"])

    async def subjects(client, **query):
        reply = await client.post("/people/export", json={"address": f"Pat <{PAT}>"}, params=query)
        assert reply.headers["content-type"] == "application/zip"
        return [one["Subject"] for one in Unzipped(reply.content).mails]

    async def erase(client, query=None, **body):
        return await client.post("/people/erase", json={"addresses": [PAT]} | body, params=query)

    assert (await subjects(bound), await subjects(admin, tenant="gym")) == (["clinic"], ["gym"])
    assert (await erase(admin, dry_run=True)).json().items() >= {"dry_run": True, "messages": 3}.items()
    assert (await erase(admin, {"dry_run": "true"})).status_code == 422
    assert (await erase(bound, {"tenant": "gym"}, dry_run=False)).status_code == 403
    for wrong in ("zq7", "erased@erased.invalid"):
        refused = await erase(admin, addresses=[PAT, wrong], dry_run=False)
        assert (refused.is_client_error, wrong in refused.text) == (True, False)
    assert (await erase(bound, dry_run=False)).json()["messages"] == 1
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
    assert "no tenant with that name" in await admin.press("Download their data", address=PAT, tenant="gym")
    download = await admin.http.post("/people/export", data={"csrf": admin.csrf, "address": PAT})
    assert len(Unzipped(download.content).mails) == 2
    unconfirmed = await admin.http.post("/people/erase", data={"csrf": admin.csrf, "address": PAT, "person": PAT})
    assert unconfirmed.status_code == 404

    assert "Messages deleted 1" in await admin.press("Show what erasing would delete", address=PAT, tenant="clinic")
    assert await harness.count("email_message") == 2
    assert "The person is erased" in await admin.press("Erase for good")
    assert await harness.sql("SELECT tenant FROM email_message") == [("default",)]
