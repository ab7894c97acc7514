import asyncio
import json

import pytest

from postroom_core.inbound.arrivals import Checks
from postroom_core.inbound.webhook_inbox import find_entries, reprocess
from postroom_inbox_processor.mail.reader import read_stored_mail
from postroom_inbox_processor.processor import Job, Processor
from tests.support.received import arrive, letter, process_inbox, token_address

TICKET = {"table": "tickets", "id": "42"}
ROUTES = [
    {"name": "support", "to": "Support@Example.com", "producer": "helpdesk"},
    {"name": "tickets", "to": "ticket-*@example.com, ticket+*@example.com"},
    {"name": "rest", "to": "*@example.com"},
    {"name": "clinic", "to": "care@clinic.example", "tenant": "clinic"},
]


@pytest.fixture(autouse=True)
async def _configured(harness):
    await harness.add_tenants("clinic", "shop")
    await harness.configure(inbound_routes=ROUTES, endpoints=[{"name": "bus", "events": "email.received"}])


@pytest.fixture
def receive(harness):
    """Returns the named columns of the mail's row, once it has been processed."""

    async def receive(raw, to="support@example.com", columns="status, reason", **envelope):
        id = await arrive(harness, raw, to, **envelope)
        return tuple((await harness.sql(f"SELECT {columns} FROM inbound_message WHERE id = :id", id=id))[0])

    return receive


async def announced(harness):
    return [json.loads(body)["data"] for (body,) in await harness.sql("SELECT body FROM status_event ORDER BY id")]


async def test_a_reply_is_tied_to_its_message_and_announced_once_with_ids_only(harness, send):
    sent, other = await send("shop", tenant="shop", linked_record=TICKET), await send()
    raw = letter("Yes", sender="Pat <PAT@example.com>", In_Reply_To=other.rfc_message_id)
    id = await arrive(harness, raw, token_address(harness.runtime, "reply", sent), process=False)
    job = Job(id, await read_stored_mail(harness.runtime, id, len(raw)))
    await asyncio.gather(*(Processor(harness.runtime).process([job]) for _ in range(2)))
    await process_inbox(harness)

    (data,) = await announced(harness)
    expected = {"inbound_id": str(id), "message_id": sent.message_id, "tenant": "shop", "producer": "shop"}
    assert data.items() >= (expected | {"linked_record": TICKET, "route": None}).items()
    assert "pat@" not in json.dumps(data).lower()
    row = await harness.sql("SELECT status, matched_by, sender_key, sender_verified FROM inbound_message")
    assert row == [("ROUTED", "token", "pat@example.com", False)]


async def test_threading_headers_tie_a_reply_to_the_nearest_message(send, receive):
    first, second = await send(), await send(their_id="0100018f-long-enough-id-000000")
    await send(their_id="4F2A1")
    unknown, columns = "<other@example.org>", "status, CAST(message_id AS text)"
    for headers, expected in [
        ({"In_Reply_To": first.rfc_message_id, "References": second.rfc_message_id}, first),
        ({"In_Reply_To": unknown, "References": f"{first.rfc_message_id} {second.rfc_message_id} {unknown}"}, second),
        ({"In_Reply_To": "<0100018f-long-enough-id-000000@eu-west-1.amazonses.com>"}, second),
    ]:
        assert await receive(letter(**headers), None, columns) == ("ROUTED", expected.message_id)
    for headers in ({"Subject": "Re: Hello"}, {"In_Reply_To": "<4F2A1@example.org>"}):
        assert await receive(letter(to="x@example.org", **headers), None, columns) == ("UNMATCHED", None)


async def test_a_reply_waits_unless_its_recipient_wrote_it_as_far_as_anyone_can_tell(harness, send, receive):
    address = token_address(harness.runtime, "reply", sent := await send(cc="sam@example.com"))
    failed = letter(Authentication_Results="mx.example.com; dmarc=fail header.from=example.com")
    for raw, envelope, expected in [
        (letter(sender="eve@example.org"), {}, ("UNMATCHED", "other_sender")),
        (letter(sender='"pat@example.com" <eve@example.org>'), {}, ("UNMATCHED", "other_sender")),
        (letter(sender="pat@example.com, eve@example.org"), {}, ("UNMATCHED", "failed_checks")),
        (letter().replace(b"To:", b"From: eve@example.org\r\nTo:"), {}, ("UNMATCHED", "failed_checks")),
        (failed, {}, ("UNMATCHED", "failed_checks")),
        (letter(), {"checks": Checks(dmarc="FAIL")}, ("UNMATCHED", "failed_checks")),
        (letter(Auto_Submitted="auto-replied"), {}, ("REJECTED", "auto_reply")),
        (letter(X_Spam_Status="Yes, score=9"), {}, ("REJECTED", "spam")),
        (letter(), {"checks": Checks(spam=True)}, ("REJECTED", "spam")),
    ]:
        assert await receive(raw, address, **envelope) == expected
    assert await harness.count(f"inbound_message WHERE message_id = {sent.message_id}") == 9
    assert await announced(harness) == []
    from_cc = letter(sender="sam@example.com", X_Spam_Status="No")
    assert await receive(from_cc, address, "status, sender_verified", checks=Checks(dmarc="pass")) == ("ROUTED", True)


async def test_new_mail_takes_the_closest_route_for_its_envelope_recipient(receive):
    columns = "status, route, tenant, producer"
    for recipient, expected in [
        ("SUPPORT@example.com", ("ROUTED", "support", "default", "helpdesk")),
        ("ticket-7@example.com", ("ROUTED", "tickets", "default", None)),
        ("sales@example.com", ("ROUTED", "rest", "default", None)),
        ("care@clinic.example", ("ROUTED", "clinic", "clinic", None)),
        ("support@sub.example.com", ("UNMATCHED", None, "", None)),
    ]:
        assert await receive(letter(to="support@example.com"), recipient, columns) == expected
    delivered = b"Delivered-To: care@clinic.example\r\nDelivered-To: ticket-1@example.com\r\n" + letter()
    assert await receive(delivered, None, "route") == ("clinic",)


async def test_mail_never_reaches_a_tenant_that_it_was_not_for(harness, send, receive):
    of_shop = await send(tenant="shop")
    answer = letter(In_Reply_To=of_shop.rfc_message_id)
    assert await receive(answer, "care@clinic.example", "tenant, message_id") == ("clinic", None)
    assert await receive(answer, "support@example.com", "tenant, route") == ("shop", "support")

    await send(tenant="clinic")
    await harness.sql("UPDATE email_message SET rfc_message_id = :id", id=of_shop.rfc_message_id)
    assert await receive(answer, None, "status, reason, message_id") == ("UNMATCHED", "several_matches", None)

    await harness.sql("UPDATE tenant SET deleting = true")
    assert await receive(letter(), "care@clinic.example", "status, tenant") == ("UNMATCHED", "")


async def test_unreadable_mail_is_kept_and_holds_up_nothing(harness):
    nested = b"".join(b"Content-Type: multipart/mixed; boundary=%d\r\n\r\n--%d\r\n" % (n, n) for n in range(50))
    for raw in (b"", bytes(range(256)), b"X: " + b"y" * 100_000, b"From: pat@example.com\r\n" + nested):
        await arrive(harness, raw, process=False)
    await arrive(harness, letter(), problem="too_large", process=False)
    await arrive(harness, letter())
    rows = await harness.sql(
        "SELECT status, reason, route FROM inbound_message JOIN inbound_content USING (id) ORDER BY id"
    )
    held = [("UNMATCHED", reason, "support") for reason in ["unreadable"] * 4 + ["too_large"]]
    assert rows == [*held, ("ROUTED", None, "support")]
    async with harness.runtime.database.autocommit() as connection:
        assert {entry.status for entry in await find_entries(connection)} == {"PROCESSED"}


async def test_reprocessing_tries_new_routes_but_keeps_what_an_operator_decided(harness):
    ids = [await arrive(harness, letter(), "jobs@example.org") for _ in range(2)]
    await harness.sql("UPDATE inbound_message SET status = 'REJECTED', reason = 'operator' WHERE id = :id", id=ids[1])
    await harness.configure(inbound_routes=[{"name": "jobs", "to": "@example.org"}])
    async with harness.runtime.database.transaction() as connection:
        for id in ids:
            await reprocess(connection, id)
    await process_inbox(harness)
    assert await harness.sql("SELECT status FROM inbound_message ORDER BY id") == [("ROUTED",), ("REJECTED",)]
