from datetime import UTC, datetime

import pytest

from postroom_core.access.visibility import EVERYTHING
from postroom_core.intake.refusals import find_refusals
from tests.support.harness import mail

MANY = [f"p{number}@example.com" for number in range(51)]
FILE = {"filename": "a.txt", "content": "aGk="}

REFUSED = [
    (mail(subjcet="x"), "unknown_field", "subjcet"),
    (mail(from_="a@example.com"), "unknown_field", "from_"),
    (mail(to=[]), "no_recipient", "to"),
    (mail(to=17), "invalid_field", "to"),
    (mail(to=["a@example.com", True]), "invalid_field", "to[1]"),
    (mail(to={"email": "a@example.com", "address": "a@example.com"}), "unknown_field", "to.email"),
    (mail(to="a@example.com, b@example.com"), "invalid_address", "to"),
    (mail(cc=["a@example.com", "nonsense"]), "invalid_address", "cc[1]"),
    (mail(reply_to="nonsense"), "invalid_address", "reply_to"),
    (mail(to=MANY), "too_many_recipients", "to"),
    (mail(to=MANY[:30], bcc=MANY[30:]), "too_many_recipients", "to"),
    (mail(subject=17), "invalid_field", "subject"),
    (mail(category="spam"), "invalid_field", "category"),
    (mail(category="notification", to=MANY[:2]), "one_recipient_only", "to"),
    (mail(category="marketing"), "no_postal_address", "brand"),
    (mail(provider="other"), "unknown_provider", "provider"),
    (mail(headers={"Message-ID": "<a@b>"}), "reserved_header", "headers.Message-ID"),
    (mail(headers={"X-Tag": "a\r\nBcc: x@example.com"}), "invalid_header", "headers.X-Tag"),
    (mail(send_after="2027-03-14T09:00:00"), "invalid_field", "send_after"),
    (mail(send_after=20270314), "invalid_field", "send_after"),
    (mail(send_after="9999-12-31T23:59:59-12:00"), "invalid_field", "send_after"),
    (mail(send_after="2127-01-02T00:00:00Z", expires_at="2127-01-01T00:00:00Z"), "invalid_field", "expires_at"),
    (mail(idempotency_key="k" * 501), "invalid_field", "idempotency_key"),
    (mail(linked_record={"table": "orders"}), "missing_field", "linked_record.id"),
    (mail(linked_record={"table": "orders", "id": 1.5}), "invalid_field", "linked_record.id"),
    (mail(attachments=[{"content": "aGk="}]), "missing_field", "attachments[0].filename"),
    (mail(attachments=[FILE | {"filename": " "}]), "invalid_field", "attachments[0].filename"),
    (mail(attachments=[FILE | {"content": "not base64!"}]), "invalid_field", "attachments[0].content"),
    (mail(attachments=[FILE | {"content_type": "a/b\r\nX: y"}]), "invalid_field", "attachments[0].content_type"),
    (mail(attachments=[FILE | {"content_id": "a b"}]), "invalid_field", "attachments[0].content_id"),
]


async def test_each_fault_is_refused_by_name_and_spares_the_rest_of_its_array(harness):
    *refused, good = await harness.submit([command for command, _, _ in REFUSED] + [mail(to=MANY[:50])])
    found = [[(reason.code, reason.field) for reason in result.reasons] for result in refused]
    assert found == [[(code, field)] for _, code, field in REFUSED]
    assert {result.status for result in refused} == {"REFUSED"}
    assert good.status == "QUEUED"
    assert (await harness.count("command_refusal"), await harness.count("email_message")) == (len(REFUSED), 1)


async def test_all_reasons_come_at_once_and_quote_no_value(harness):
    secret = "zq7secret"
    command = {"to": secret, "send_after": secret, "category": secret, "Subject": secret, f"{secret}@example.com": 1}
    result = await harness.submit(command | {"headers": {"Date": secret}, "provider": secret, "text": secret})
    expected = {"to", "send_after", "category", "Subject", "?", "headers.Date", "provider", "subject"}
    assert {reason.field for reason in result.reasons} == expected
    assert "did you mean `subject`?" in result.model_dump_json()
    assert secret not in result.model_dump_json()


async def test_a_refusal_can_be_found_later_and_uses_up_no_key(harness):
    about = {"idempotency_key": "order:17", "linked_record": {"table": "orders", "id": 17}}
    refused = await harness.submit(mail(to="Pat <PAT@example.com>", cc="nonsense", **about), "shop")
    async with harness.runtime.database.autocommit() as connection:
        for by in ({"key": "order:17"}, {"address": "pat@Example.com"}, {"linked_table": "orders", "linked_id": "17"}):
            (found,) = await find_refusals(connection, EVERYTHING, **by)
            assert (found.producer, found.reasons, found.recipients) == ("shop", refused.reasons, ["p***@example.com"])
        assert await find_refusals(connection, EVERYTHING, producer="other") == []
    assert (await harness.submit(mail(**about), "shop")).status == "QUEUED"


async def test_send_after_is_read_with_its_offset(harness):
    message = await harness.message(await harness.submit(mail(send_after="2127-03-14T09:00:00+05:30")))
    assert message.next_attempt_at == datetime(2127, 3, 14, 3, 30, tzinfo=UTC)


async def test_a_from_outside_the_senders_is_refused_with_the_providers_name(harness):
    await harness.configure(providers=[harness.sink.provider(sending_domain="example.com")])
    inside, outside = await harness.submit([mail(**{"from": f"a@example.{end}"}) for end in ("com", "org")])
    assert inside.status == "QUEUED"
    assert (outside.reasons[0].code, "relay" in outside.reasons[0].message) == ("sender_not_allowed", True)


@pytest.mark.parametrize(("category", "lane"), [("Security", "urgent"), ("marketing", "bulk")])
async def test_marketing_always_travels_in_the_bulk_lane(harness, category, lane):
    await harness.configure(brands=[{"name": "shop", "label": "Shop", "default": True, "postal_address": "1 High St"}])
    assert (await harness.message(await harness.submit(mail(category=category)))).lane == lane
