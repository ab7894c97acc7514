"""A tenant's mail takes its brand, From and provider, and no other tenant's."""

import json
from dataclasses import replace

import pytest

from postroom_cli.operator import local_caller
from postroom_core.admin import messages, suppressions
from tests.support.harness import mail

CLASSIFIED = {
    "name": "result",
    "subject": "Your result",
    "body": "{{ value }}",
    "variables": [{"name": "value", "classification": "PHI"}],
    "phi_approved_by": "Dr. Lee",
}


@pytest.fixture
def configure(harness):
    def provider(name, **settings):
        return harness.sink.provider(name=name, default=False, from_address=f"mail@{name}.example", **settings)

    async def configure(*, north=None, more=(), **sections):
        await harness.configure(
            providers=[
                harness.sink.provider(),
                provider("north", **(north or {})),
                provider("south", phi_allowed=True),
                *(provider(name, phi_allowed=True) for name in more),
            ],
            brands=[{"name": name, "default": name == "house"} for name in ("house", "shop", "north", "south")],
            templates=[{"name": "hello", "subject": "Hello", "body": "Hi", "brand": "shop"}, CLASSIFIED],
            tenants=[
                {"name": "north", "brand": "north", "from": "North <care@north.example>", "provider": "north"},
                {"name": "south", "brand": "south", "provider": "south"},
                {"name": "east", "from": "east@example.com"},
                {"name": "west", "from": "care@west.example"},
                {"name": "plain"},
            ],
            **sections,
        )

    return configure


async def outcome(harness, command, producer="default"):
    """The brand, From and provider of the stored mail, or the codes of its refusal."""
    result = await harness.submit(command, producer)
    if result.status == "REFUSED":
        return [reason.code for reason in result.reasons]
    query = "SELECT brand, sender, destination FROM email_message JOIN delivery USING (id) WHERE id = :id"
    return tuple((await harness.sql(query, id=int(result.message_id)))[0])


def templated(name, **fields):
    return {"to": "pat@example.com", "template": name, "variables": {"value": "x"} if name == "result" else {}} | fields


async def test_the_command_comes_first_then_the_tenant_then_the_template(harness, configure):
    await configure()
    assert await outcome(harness, templated("hello", tenant="north")) == ("north", "care@north.example", "north")
    assert await outcome(harness, mail(tenant="south")) == ("south", "mail@south.example", "south")
    assert await outcome(harness, templated("hello", tenant="east")) == ("shop", "east@example.com", "relay")
    assert await outcome(harness, mail(tenant="plain")) == ("house", "hello@example.com", "relay")
    own = mail(tenant="north", brand="south", provider="south") | {"from": "a@south.example"}
    assert await outcome(harness, own) == ("south", "a@south.example", "south")


async def test_a_disabled_provider_leaves_its_tenants_mail_to_its_fallback(harness, configure):
    await configure(north={"enabled": False, "fallback": "spare"}, more=["spare"])
    # The fallback does not own the tenant's domain.
    assert await outcome(harness, mail(tenant="north")) == ["unknown_provider"]
    assert (await outcome(harness, mail(tenant="north") | {"from": "a@spare.example"}))[2] == "north"


async def test_classified_mail_never_moves_to_another_tenants_provider(harness, configure):
    await configure()
    for tenant in ("default", "plain", "north"):
        assert await outcome(harness, templated("result", tenant=tenant)) == ["phi_not_allowed"]
    assert (await outcome(harness, templated("result", tenant="south")))[2] == "south"

    await configure(more=["vault"])
    assert (await outcome(harness, templated("result")))[2] == "vault"
    assert await outcome(harness, templated("result", tenant="west")) == ("house", "care@west.example", "vault")
    assert await outcome(harness, templated("result", tenant="north")) == ["phi_not_allowed"]


async def test_a_resend_whose_provider_is_gone_takes_the_tenants_new_one(harness):
    def providers(own):
        return [harness.sink.provider(), harness.sink.provider(name=own, default=False)]

    await harness.configure(providers=providers("old"), tenants=[{"name": "north", "provider": "old"}])
    id = int((await harness.submit(mail(tenant="north"))).message_id)
    await messages.cancel(harness.runtime, local_caller(), id)
    await harness.configure(providers=providers("new"), tenants=[{"name": "north", "provider": "new"}])
    await messages.resend(harness.runtime, local_caller(), id)
    assert await harness.sql("SELECT destination FROM delivery ORDER BY id") == [("old",), ("new",)]


async def test_a_bound_producer_cannot_pose_as_another_tenant(harness, configure):
    await configure(
        producers=[
            {"name": "*", "tenants": ["default"]},
            {"name": "clinic", "tenants": ["north"]},
            {"name": "strict", "tenants": ["north"], "senders": ["@example.com"]},
        ]
    )
    for producer in ("clinic", "other"):
        assert await outcome(harness, mail(brand="south"), producer) == ["brand_not_allowed"]
        assert await outcome(harness, mail(provider="south"), producer) == ["provider_not_allowed"]
        for sender in ("EAST@example.com", "any@west.example", "mail@south.example"):
            assert await outcome(harness, mail() | {"from": sender}, producer) == ["sender_not_allowed"]
        shared = mail(brand="shop", provider="relay") | {"from": "billing@example.com"}
        assert await outcome(harness, shared, producer) == ("shop", "billing@example.com", "relay")
    own = mail(brand="north", provider="north") | {"from": "billing@north.example"}
    assert await outcome(harness, own, "clinic") == ("north", "billing@north.example", "north")
    assert await outcome(harness, mail(), "strict") == ["sender_not_allowed"]


async def test_every_status_event_names_its_tenant(harness):
    await harness.configure(tenants=[{"name": "north"}], endpoints=[{"name": "app"}])
    for tenant in ("north", None, "unknown"):
        await harness.submit(mail(tenant=tenant, to="not an address"))
    operator = replace(local_caller(), chosen_tenant="north")
    await suppressions.add(harness.runtime, operator, "pat@example.com", source="test")
    await harness.submit(mail(tenant="north"))
    rows = await harness.sql("SELECT body, tenant FROM status_event JOIN delivery USING (id) ORDER BY id")
    assert [(json.loads(body)["type"], json.loads(body)["data"]["tenant"], tenant) for body, tenant in rows] == [
        ("email.refused", "north", "north"),
        ("email.refused", "default", "default"),
        ("email.refused", None, ""),
        ("email.suppressed", "north", "north"),
    ]


async def test_a_topics_account_gives_way_to_a_from_that_it_cannot_send_as(harness, notifier):
    bulk = harness.sink.provider(name="bulk", default=False, sending_domain="example.com")
    tenants = [{"name": "inside", "from": "a@example.com"}, {"name": "outside", "from": "a@outside.example"}]
    sections = {"providers": [harness.sink.provider(), bulk], "tenants": tenants}
    await notifier.topic("email", accounts={"email": "bulk"}, sections=sections)
    for tenant in tenants:
        await notifier.notify(tenant=tenant["name"])
    sent = await harness.sql("SELECT sender, destination FROM email_message JOIN delivery USING (id) ORDER BY id")
    assert sent == [("a@example.com", "bulk"), ("a@outside.example", "relay")]
