"""Which tenant a command belongs to, and who may send for it."""

from postroom.commands import MAX_COMMAND_BYTES
from postroom_core.attachments import uploads
from tests.support.harness import mail


def codes(result):
    return [reason.code for reason in result.reasons]


async def test_each_tenant_has_its_own_idempotency_keys_and_message_ids(harness):
    await harness.add_tenants("north", "south")
    first = [await harness.submit(mail(idempotency_key="k", tenant=name)) for name in (None, "north", "south")]
    assert [result.status for result in first] == ["QUEUED"] * 3
    assert len({result.rfc_message_id for result in first}) == 3
    assert [(await harness.message(result)).tenant for result in first] == ["default", "north", "south"]

    again = [await harness.submit(mail(idempotency_key="k", tenant=name)) for name in ("default", "north", "south")]
    assert [(one.status, one.message_id) for one in again] == [("DUPLICATE", one.message_id) for one in first]


async def test_an_unknown_tenant_is_refused_until_it_is_added(harness):
    results = await harness.submit([mail(tenant="north"), mail(tenant="no such"), mail(tenant=["north"]), mail()])
    assert list(map(codes, results)) == [["unknown_tenant"]] * 3 + [[]]
    assert await harness.sql("SELECT tenant FROM command_refusal ORDER BY id") == [("",)] * 3
    await harness.add_tenants("north")
    assert (await harness.submit(mail(tenant="north"))).status == "QUEUED"


async def test_a_bound_producer_sends_only_for_its_tenants(harness):
    await harness.add_tenants("north", "south", "west")
    taken = await harness.submit(mail(tenant="west", idempotency_key="k"), producer="one")
    await harness.configure(
        producers=[{"name": "*"}, {"name": "one", "tenants": ["north"]}, {"name": "two", "tenants": ["north", "south"]}]
    )
    assert (await harness.message(await harness.submit(mail(), producer="one"))).tenant == "north"
    assert codes(await harness.submit(mail(), producer="two")) == ["tenant_required"]
    for name in ("west", "default", "unknown"):
        refused = await harness.submit(mail(tenant=name, idempotency_key="k"), producer="one")
        assert (codes(refused), refused.message_id) == (["tenant_not_allowed"], None), taken
    assert {tenant for (tenant,) in await harness.sql("SELECT tenant FROM command_refusal")} == {"north", ""}


async def test_a_key_and_the_query_bind_a_request(harness, api):
    await harness.add_tenants("north", "south")
    bound, free = await api.client("send", tenants=["north"]), await api.client("send")
    same_header = {"Idempotency-Key": "k"}
    answers = [
        await bound.post("/emails", json=mail(), headers=same_header),
        await free.post("/emails?tenant=south", json=mail(), headers=same_header),
        await bound.post("/emails", json=mail(tenant="south")),
        await free.post("/emails?tenant=north", json=mail(tenant="south")),
        await bound.post("/emails?tenant=south", json=mail()),
        await bound.post("/emails?tenant=unknown", json=mail()),
        await free.post("/emails?tenant=unknown", json=mail()),
    ]
    assert [answer.status_code for answer in answers] == [202, 202, 422, 422, 403, 403, 404]
    stored = await harness.sql("SELECT a.tenant, b.tenant FROM email_message a JOIN delivery b USING (id) ORDER BY id")
    assert stored == [("north", "north"), ("south", "south")]


async def test_what_concerns_every_tenant_is_closed_to_a_bound_key(harness, api):
    await harness.add_tenants("north")
    await harness.configure(producers=[{"name": "*", "tenants": ["default"]}, {"name": "desk", "tenants": ["north"]}])
    by_key, by_producer = await api.client("admin", tenants=["north"]), await api.client("admin", name="desk")
    unbound = await api.client("admin")
    assert (await by_key.post("/producers/shop/pause")).status_code == 403
    assert (await by_producer.post("/producers/shop/pause")).status_code == 403
    assert (await unbound.post("/producers/shop/pause?tenant=north")).status_code == 400
    assert (await unbound.post("/producers/shop/pause")).is_success


async def test_a_refusal_whose_tenant_cannot_be_read_is_filed_under_none(harness):
    hidden = mail(variables={"a": 1}, tenant="north", headers={"b": "x" * MAX_COMMAND_BYTES})
    assert codes(await harness.submit(hidden)) == ["too_large"]
    await harness.add_tenants("north")
    await harness.configure(producers=[{"name": "default"}, {"name": "both", "tenants": ["default", "north"]}])
    for producer in ("default", "both"):
        for command in (hidden, mail(tenant="north\0"), {"tenant": "north"} | hidden):
            await harness.submit(command, producer)
    filed = [tenant for (tenant,) in await harness.sql("SELECT tenant FROM command_refusal ORDER BY id")]
    assert filed == ["default", *["", "", "north"] * 2]


async def test_an_upload_serves_only_its_tenant_and_takes_only_its_space(harness, api, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_UNUSED_UPLOADS", 1)
    await harness.add_tenants("north", "south")
    north, south, free = [await api.client("send", tenants=tenants) for tenants in (["north"], ["south"], None)]
    own, _, shared = [(await one.post("/uploads", content=b"file")).json()["id"] for one in (north, south, free)]
    assert (await north.post("/uploads", content=b"file")).status_code == 429
    tries = [(north, own), (south, own), (free, own), (south, shared)]
    answers = [await one.post("/emails", json=mail(attachments=[{"filename": "a", "upload": id}])) for one, id in tries]
    assert [answer.status_code for answer in answers] == [202, 422, 422, 202]
