"""Tenants are made in a file or through the API."""

import pytest
import yaml

from postroom_cli.operator import local_caller
from postroom_core.admin import files
from postroom_core.config.conflicts import ConflictsError
from postroom_core.config.sections import ConfigurationError
from tests.support.harness import mail


def lines(changes):
    return [f"{one.action} {one.kind} {one.name}: {one.detail}" for one in changes]


async def revision(harness):
    return (await harness.sql("SELECT revision FROM configuration_revision"))[0][0]


async def test_a_file_adds_and_changes_tenants_and_never_removes_one(harness):
    north, producers = {"name": "north", "from": "a@example.com"}, [{"name": "*", "tenants": ["south", "nroth"]}]
    assert lines(await harness.apply({"tenants": [north, {"name": "south"}], "producers": producers})) == [
        "add tenant north: ",
        "add tenant south: ",
        "add producer *: ",
        "warn producer *: its `tenants` name nroth, and there is no such tenant yet",
    ]
    assert lines(await harness.apply({"tenants": [north | {"from": "b@example.com"}]})) == [
        "change tenant north: from",
        "warn tenant south: has left the file, and is kept with its data; `postroom tenants delete south` erases it",
    ]
    assert await harness.apply({"tenants": [north | {"from": "b@example.com"}]}) == []
    assert (await harness.submit(mail(tenant="south"))).status == "QUEUED"


async def test_what_a_tenant_names_must_exist_and_stay(harness, api):
    own = harness.sink.provider(name="own", default=False, sending_domain="example.com")
    await harness.apply({"providers": [harness.sink.provider(), own]})
    wrong = [
        {"name": "default"},
        {"name": "a", "brand": "none", "provider": "none"},
        {"name": "b", "provider": "own", "from": "b@elsewhere.example"},
    ]
    with pytest.raises(ConfigurationError) as refused:
        await harness.apply({"tenants": wrong})
    fields = ["default: `name`", "a: `brand`", "a: `provider`", "b: `from`"]
    assert [" ".join(problem.split()[1:3]) for problem in refused.value.problems] == fields

    admin = await api.client("admin")
    answers = [await admin.put(f"/tenants/{one['name']}", json=one) for one in wrong]
    assert [answer.status_code for answer in answers] == [422] * 3
    assert await harness.count("tenant") == 0

    assert (await admin.put("/tenants/b", json={"provider": "own"})).is_success
    with pytest.raises(ConfigurationError, match="tenant b: `provider` names own"):
        await harness.apply({"providers": [harness.sink.provider()]})


async def test_a_change_that_moves_everybody_elses_classified_mail_is_warned_of(harness, api):
    def provider(name):
        return harness.sink.provider(name=name, default=False, phi_allowed=True)

    admin, north = await api.client("admin"), {"name": "north", "provider": "own"}
    file = {"providers": [harness.sink.provider(), provider("own")], "tenants": [north]}
    assert "classified" not in str(await harness.apply(file))
    file["providers"].append(provider("vault"))
    await harness.apply(file)

    (warning,) = (await admin.put("/tenants/south", json={"provider": "vault"})).json()["warnings"]
    assert "is now refused, because a tenant names vault" in warning
    (warning,) = (await admin.delete("/tenants/south")).json()["warnings"]
    assert "now goes through vault" in warning
    file["tenants"].append({"name": "south", "provider": "vault"})
    assert "is now refused" in lines(await harness.apply(file))[-1]
    assert await harness.apply(file) == []


async def test_a_file_does_not_undo_a_change_made_through_the_api(harness, api):
    admin, file = await api.client("admin"), {"id": "clinics", "tenants": [{"name": "north"}]}
    await harness.apply(file)
    await admin.put("/tenants/north", json={"from": "a@example.com"})
    with pytest.raises(ConflictsError, match="tenant north was changed elsewhere"):
        await harness.apply(file)
    exported = await files.export(harness.runtime, local_caller(), file_id="clinics")
    assert yaml.safe_load(exported.configuration)["tenants"] == [{"name": "north", "from": "a@example.com"}]
    assert "change tenant north: from" in lines(await harness.apply(file, overwrite=True))


async def test_a_new_tenant_can_be_used_at_once_and_only_a_change_outdates_the_caches(harness, api):
    admin, before = await api.client("admin"), await revision(harness)
    assert (await harness.submit(mail(tenant="north"))).status == "REFUSED"
    made = (await admin.put("/tenants/north", json={"from": "a@example.com"})).json()
    assert (await admin.put("/tenants/north", json=made)).json() == made
    assert (await admin.get("/tenants/north")).json() | {"warnings": []} == made
    assert (await harness.message(await harness.submit(mail(tenant="north")))).sender == "a@example.com"
    assert await revision(harness) == before

    await admin.put("/tenants/north", json={"from": "b@example.com"})
    assert (await harness.message(await harness.submit(mail(tenant="north")))).sender == "b@example.com"
    audited = await harness.sql("SELECT action FROM audit_entry WHERE target = 'north' ORDER BY id")
    assert audited == [("tenant.add",), ("tenant.change",)]
    for name, body in (("north", {"name": "south"}), ("north", {"from": "nobody"}), ("no such", {}), ("a", {"x": 1})):
        assert (await admin.put(f"/tenants/{name}", json=body)).status_code in (400, 422)


async def test_a_bound_key_lists_only_its_own_and_changes_none(harness, api):
    await harness.add_tenants("east", "north", "south")
    viewer, bound = await api.client("manage"), await api.client("admin", tenants=["north"])
    first = (await viewer.get("/tenants?limit=2")).json()
    rest = (await viewer.get(f"/tenants?limit=2&cursor={first['next_cursor']}")).json()
    assert [one["name"] for one in first["items"] + rest["items"]] == ["east", "north", "south"]
    assert rest["next_cursor"] is None
    assert [one["name"] for one in (await bound.get("/tenants")).json()["items"]] == ["north"]
    assert (await bound.get("/tenants/south")).json() == (await bound.get("/tenants/unknown")).json()
    assert [(await one.put("/tenants/north", json={})).status_code for one in (viewer, bound)] == [403, 403]


async def test_a_bound_admin_sees_what_an_operator_did_to_its_tenant_alone(harness, api):
    await harness.apply({"tenants": [{"name": "north"}, {"name": "south"}]})
    operator, bound = await api.client("admin"), await api.client("admin", tenants=["north"])
    for name in ("north", "south"):
        lines = f"email,reason,postroom_tenant\npat@example.com,unsubscribed,{name}\n"
        imported = await operator.post("/suppressions/import", content=lines, headers={"content-type": "text/csv"})
        assert (await operator.post(f"/suppressions/imports/{imported.json()['id']}/undo")).is_success
    seen = [entry["action"] for entry in (await bound.get("/audit")).json()["items"]]
    assert seen == ["suppression.undo_import", "suppression.import", "key.create", "tenant.add"]
