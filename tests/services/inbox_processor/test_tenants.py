"""What a recipient tells one tenant does not stop another's mail, and a dead address is dead for all."""

import json
from dataclasses import replace

import pytest

from postroom_core.suppressions.blocklist import Blocklist
from postroom_core.suppressions.tenancy import delete_tenant_suppressions
from postroom_dispatcher.channels.email.channel import EmailChannel
from tests.services.inbox_processor.test_judging import PAT, dropped, tell
from tests.support.feedback import work_off
from tests.support.harness import mail
from tests.support.suppressions import TENANTS, stopped_for


@pytest.fixture(autouse=True)
async def tenants(harness):
    await harness.add_tenants("north", "south")


async def test_a_link_changes_only_its_own_tenants_mail_even_mail_that_waits(feedback, harness, runtime):
    north, south = [await feedback.link(tenant=name) for name in ("north", "south")]
    waiting = await harness.submit([mail(category="MARKETING", tenant=name) for name in TENANTS])
    await feedback.http.post(north, data={"List-Unsubscribe": "One-Click"})
    await feedback.process()
    await work_off(runtime, EmailChannel(runtime))
    assert [(await harness.message(one)).status for one in waiting] == ["SENT", "SUPPRESSED", "SENT"]
    assert (await harness.message(waiting[1])).recipients[0].reason == "UNSUBSCRIBE"
    assert 'name="turn_on"' in (await feedback.http.get(north)).text
    assert 'name="turn_on"' not in (await feedback.http.get(south)).text

    await feedback.http.post(south)
    await feedback.http.post(north, data={"turn_on": "MARKETING"})
    await feedback.process()
    assert await stopped_for(harness, PAT, "MARKETING") == {"south"}


async def test_a_deleted_tenant_leaves_only_shared_bounces_and_its_links_change_nothing(feedback, harness, runtime):
    link = await feedback.link(tenant="north")
    await feedback.report("sendgrid", await feedback.sent("sendgrid", tenant="north"), "complained", "hard")
    late = await feedback.sent("sendgrid", tenant="north", to="uma@example.com")
    await feedback.http.post(link)
    await harness.sql("UPDATE tenant SET deleting = true WHERE name = 'north'")
    async with runtime.database.transaction() as connection:
        assert [await delete_tenant_suppressions(connection, name) for name in ("north", "default")] == [1, 0]
    await feedback.report("sendgrid", late, "complained", "unsubscribed")
    assert (await feedback.http.post(link)).status_code == 404
    assert "1 for a tenant that has been deleted" in [entry.note for entry in await feedback.entries()]
    assert await feedback.suppressed() == {(PAT, "ALL", "HARD_BOUNCE")}

    await harness.sql("DELETE FROM tenant")
    await harness.add_tenants("north")
    assert (await feedback.http.post(link)).status_code == 404


async def test_a_report_that_names_no_message_counts_only_if_its_tenant_is_certain(feedback, harness):
    async def report(address, name, *tenants):
        for tenant in tenants:
            about = await feedback.sent("sendgrid", tenant=tenant, to=address)
        await feedback.report("sendgrid", replace(about, our_id=None, provider_id=None), name)
        return await stopped_for(harness, address)

    assert await report("one@example.com", "unsubscribed", "north") == {"north"}
    assert await report("two@example.com", "complained", "default", "north") == set()
    assert "several tenants" in (await feedback.entries())[-1].note
    assert await report("dead@example.com", "hard", "south", "north") == set(TENANTS)


async def test_a_vendors_own_list_does_not_spread_a_complaint_to_other_tenants(feedback, harness):
    north, *others = [await feedback.sent("sendgrid", tenant=name) for name in ("north", *["south"] * 4)]
    await feedback.report("sendgrid", north, "complained")
    reasons = ("Spam Reporting Address", "Unsubscribed Address", "Bounced Address")
    await tell(
        feedback, "sendgrid", *(dropped(feedback, "sendgrid", *one) for one in zip(others, reasons, strict=False))
    )
    await feedback.report("sendgrid", replace(others[3], words="550 5.1.1 recipient has unsubscribed"), "hard")
    assert await stopped_for(harness, PAT) == {"north"}


async def test_an_erasure_keeps_to_its_tenants_and_the_suppressions_go_on_working(feedback, harness, runtime):
    async def erase(address, tenants):
        async with runtime.database.transaction() as connection:
            return await Blocklist(runtime).erase(connection, address, tenants and frozenset(tenants))

    async def in_clear():
        rows = await harness.sql("SELECT tenant, reason FROM suppression WHERE address_key LIKE '%@%'")
        return set(map(tuple, rows))

    link = await feedback.link(tenant="north")
    for name in ("north", "south"):
        await feedback.report("sendgrid", await feedback.sent("sendgrid", tenant=name), "complained")
    assert await erase(PAT, ["north"]) == 1
    await feedback.http.post(link)
    await feedback.process()
    assert await in_clear() == {("south", "COMPLAINT")}
    assert await erase(PAT, None) == 1
    assert (await in_clear(), await stopped_for(harness, PAT)) == (set(), {"north", "south"})

    about = await feedback.sent("sendgrid", tenant="north", to="dead@example.com")
    await feedback.report("sendgrid", about, "hard")
    assert (await erase(about.address, ["default"]), await in_clear()) == (0, {("default", "HARD_BOUNCE")})
    assert (await erase(about.address, ["north"]), await in_clear()) == (0, set())
    assert await stopped_for(harness, about.address) == set(TENANTS)


async def test_the_status_event_of_an_opt_out_names_the_tenant_after_the_mail_is_gone(feedback, harness):
    await harness.configure(endpoints=[{"name": "bus"}])
    link = await feedback.link(tenant="north")
    await harness.sql("DELETE FROM delivery")
    await feedback.http.post(link)
    await feedback.process()
    ((body,),) = await harness.sql("SELECT body FROM status_event")
    assert json.loads(body)["data"]["tenant"] == "north"
