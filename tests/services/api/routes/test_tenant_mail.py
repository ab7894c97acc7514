"""What a key that is bound to tenants, a `support` key and a `send` key can do with mail."""


async def test_a_bound_key_learns_of_no_other_tenant_of_its_producer(api, harness):
    await harness.add_tenants("north", "south")
    await harness.configure(producers=[{"name": "shop", "tenants": ["north", "south"]}, {"name": "*"}])
    me = await (await api.client("send", tenants=["north"])).get("/me")
    assert me.json()["limits"]["tenants"] == ["north"]
    assert "south" not in me.text
