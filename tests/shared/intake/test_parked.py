import pytest

from postroom.errors import ConflictError
from postroom_cli.operator import local_caller
from postroom_core.access.visibility import EVERYTHING
from postroom_core.admin.parked import replay
from postroom_core.intake.parked import find_parked
from tests.support.harness import mail


async def test_a_command_that_crashes_is_parked_alone_and_can_be_replayed(harness):
    await harness.sql("ALTER TABLE email_message ADD CONSTRAINT fault CHECK (source <> 'poison')")
    results = await harness.submit([mail()] * 5 + [mail(source="poison", text="zq7secret")] + [mail()] * 5)
    assert [result.status for result in results] == ["QUEUED"] * 5 + ["REFUSED"] + ["QUEUED"] * 5
    assert results[5].reasons[0].code == "parked"
    assert "zq7secret" not in str(await harness.sql("SELECT * FROM parked_command"))
    async with harness.runtime.database.autocommit() as connection:
        (parked,) = await find_parked(connection, EVERYTHING, address="pat@example.com")

    with pytest.raises(ConflictError, match="stays parked"):
        await replay(harness.runtime, local_caller(), int(parked.id))
    await harness.sql("ALTER TABLE email_message DROP CONSTRAINT fault")
    assert (await harness.message(await replay(harness.runtime, local_caller(), int(parked.id)))).source == "poison"
    assert (await harness.count("parked_command"), await harness.count("email_message")) == (0, 11)


async def test_a_replay_is_for_the_same_tenant_and_as_bound_as_the_first_try(harness, api):
    brands = [{"name": name, "default": name == "house"} for name in ("house", "south")]
    tenants = [{"name": "north"}, {"name": "south", "brand": "south"}]
    await harness.configure(
        brands=brands, tenants=tenants, producers=[{"name": "*"}, {"name": "a", "tenants": ["north"]}]
    )
    await harness.sql("ALTER TABLE email_message ADD CONSTRAINT fault CHECK (false)")
    await harness.submit(mail(tenant="north", brand="south"))
    await (await api.client("send", tenants=["north"])).post("/emails", json=mail())
    await harness.submit(mail(), "a")
    await harness.submit(mail(), "b")
    await harness.sql("ALTER TABLE email_message DROP CONSTRAINT fault")
    await harness.configure(producers=[{"name": "*"}, {"name": "b", "tenants": ["south"]}])

    parked = await harness.sql("SELECT id FROM parked_command ORDER BY id")
    *stored, rebound = [await replay(harness.runtime, local_caller(), id) for (id,) in parked]
    assert [(await harness.message(result)).tenant for result in stored] == ["north"] * 3
    assert rebound.reasons[0].code == "tenant_not_allowed"
