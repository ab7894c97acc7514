import re

import pytest

from postroom_core.email import actions
from postroom_core.suppressions.suppression import SuppressionReason
from tests.support.harness import mail
from tests.support.smtp_sink import DROP, SmtpSink
from tests.support.suppressions import add_suppression
from tests.support.waiting import until

THREE = ["good@example.com", "gone@example.com", "later@example.com"]
GONE = "550 5.1.1 <gone@example.com> no such user"


def statuses(message):
    return [recipient.status for recipient in message.recipients]


async def suppress(harness, *addresses):
    async with harness.runtime.database.transaction() as connection:
        for address in addresses:
            await add_suppression(connection, address, source="test", reason=SuppressionReason.HARD_BOUNCE)


async def test_only_the_recipient_that_was_deferred_is_retried(start_sending, harness, sink):
    sink.script("gone@example.com", GONE)
    sink.script("later@example.com", "451 4.3.0 later")
    await start_sending()
    message = await harness.reach(await harness.submit(mail(to=THREE)), "SENT")
    assert [one.recipients for one in sink.received] == [["good@example.com"], ["later@example.com"]]
    # Only the bounce token differs, because the second copy is for one recipient.
    assert len({re.sub(rb"X-Postroom-Bounce: \w+", b"", one.data) for one in sink.received}) == 1
    assert statuses(message) == ["SENT", "FAILED", "SENT"]
    assert "gone@" not in message.recipients[1].reason
    assert [attempt.outcome for attempt in message.attempts] == ["transient", "accepted"]
    assert (await harness.submit(mail(to="GONE@example.com"))).status == "SUPPRESSED"


async def test_mail_that_reached_someone_is_sent_though_the_last_recipient_is_refused(start_sending, harness, sink):
    sink.script("gone@example.com", "451 4.3.0 later", GONE)
    await start_sending()
    assert statuses(await harness.reach(await harness.submit(mail(to=THREE[:2])), "SENT")) == ["SENT", "FAILED"]


@pytest.mark.parametrize(
    ("step", "reply"),
    [("RCPT", "550 5.7.1 no such user wanted"), ("RCPT", "552 5.3.4 too big"), ("END", "554 5.6.0 bad")],
)
async def test_a_permanent_failure_is_a_dead_letter_at_once(start_sending, harness, sink, step, reply):
    sink.always[step] = reply
    await start_sending()
    message = await harness.reach(await harness.submit(mail(to="gone@example.com")), "DEAD_LETTER")
    assert [attempt.code for attempt in message.attempts] == [reply[:9]]
    assert await harness.count("suppression") == 0


async def test_a_lost_answer_is_recorded_as_unknown_and_repeated_byte_for_byte(start_sending, harness, sink):
    sink.script("END", DROP)
    await start_sending()
    message = await harness.reach(await harness.submit(mail()), "SENT")
    assert [attempt.outcome for attempt in message.attempts] == ["unknown", "accepted"]
    assert sink.received[0].data == sink.received[1].data


async def test_a_replayed_dead_letter_goes_only_to_those_still_owed(start_sending, harness, sink):
    sink.script("later@example.com", "451 4.3.0 later", "451 4.3.0 later")
    await start_sending(POSTROOM_MAX_ATTEMPTS="2")
    result = await harness.submit(mail(to=THREE[::2]))
    assert statuses(await harness.reach(result, "DEAD_LETTER")) == ["SENT", "DEAD_LETTER"]
    async with harness.runtime.database.transaction() as connection:
        await actions.replay_dead_letters(connection, [int(result.message_id)])
    await harness.reach(result, "SENT")
    assert [one.recipients for one in sink.received] == [["good@example.com"], ["later@example.com"]]


async def test_suppression_is_checked_at_enqueue_and_again_at_the_claim(start_sending, harness, sink):
    await suppress(harness, "gone@example.com")
    some, nobody = await harness.submit([mail(to=THREE), mail(to="later@example.com")])
    assert [(reason.code, reason.field) for reason in some.reasons] == [("suppressed", "to[1]")]
    await suppress(harness, "later@example.com")
    await start_sending()
    assert statuses(await harness.reach(some, "SENT")) == ["SENT", "SUPPRESSED", "SUPPRESSED"]
    dropped = await harness.reach(nobody, "SUPPRESSED")
    assert (dropped.attempts, dropped.recipients[0].reason) == ([], "HARD_BOUNCE")
    assert [one.recipients for one in sink.received] == [["good@example.com"]]


async def test_security_mail_keeps_its_subject_out_of_every_clear_column(start_sending, harness, sink):
    sink.always["END"] = "554 5.6.0 will not take 'Code 482913'"
    await start_sending()
    await harness.reach(await harness.submit(mail(category="SECURITY", subject="Code 482913")), "DEAD_LETTER")
    for table in ("email_message", "email_content", "email_recipient", "delivery_attempt", "destination_health"):
        assert "Code 482913" not in str(await harness.sql(f"SELECT * FROM {table}"))


async def test_mail_whose_provider_dies_midway_all_arrives_through_the_fallback(start_sending, harness, sink):
    async with SmtpSink() as spare:
        second = spare.provider(name="spare", default=False)
        await harness.configure(providers=[sink.provider(fallback="spare"), second])
        await start_sending()
        foreign = await harness.submit(mail(**{"from": "a@example.org"}, send_after="2127-01-01T00:00:00Z"))
        results = await harness.submit([mail()] * 500)
        await sink.wait_for(100)
        await sink.stop()
        await until(lambda: len({one.message["X-Postroom-Id"] for one in sink.received + spare.received}) == 500)
        assert (await harness.reach(results[-1], "SENT")).provider == "spare"

        async with harness.runtime.database.transaction() as connection:
            await actions.send_now(connection, harness.runtime.keyring, int(foreign.message_id))
        await harness.reach(await harness.submit(mail()), "SENT")
        assert "a@example.org" not in {one.sender for one in spare.received}


@pytest.mark.parametrize(
    ("variables", "envelope", "expected"),
    [
        ({"POSTROOM_REDIRECT_TO": "qa@example.net"}, ["qa@example.net"], ["SENT", "SENT"]),
        ({"POSTROOM_ALLOWED_RECIPIENTS": "Example.org"}, ["dev@example.org"], ["SUPPRESSED", "SENT"]),
        (
            {"POSTROOM_ALLOWED_RECIPIENTS": "dev@*", "POSTROOM_REDIRECT_TO": "qa@example.net"},
            ["qa@example.net", "dev@example.org"],
            ["SENT", "SENT"],
        ),
    ],
)
async def test_staging_keeps_mail_from_real_people(start_sending, harness, sink, variables, envelope, expected):
    await start_sending(**variables)
    message = await harness.reach(await harness.submit(mail(bcc="dev@example.org")), "SENT")
    assert ([one.recipients for one in sink.received], statuses(message)) == ([envelope], expected)


async def test_a_change_of_provider_takes_effect_without_a_restart(start_sending, harness, sink):
    await start_sending()
    await harness.reach(await harness.submit(mail()), "SENT")
    async with SmtpSink() as moved:
        await harness.configure(providers=[moved.provider()])
        await harness.reach(await harness.submit(mail()), "SENT")
        assert (len(sink.received), len(moved.received)) == (1, 1)
