"""Hard bounces as the first release stored them, judged again."""

from dataclasses import replace

import pytest

from postroom_core.delivery.model import State
from postroom_core.delivery.outcome import Verdict
from postroom_core.inbound import misjudged_bounces
from postroom_core.inbound.misjudged_bounces import find_misjudged, lift_misjudged
from postroom_core.suppressions.tenancy import View
from tests.services.inbox_processor.test_judging import FULL, OUR_SENDER, TOO_FAST, bounce
from tests.support.harness import mail
from tests.support.hooks import About

GONE = "550 5.1.1 no such user"


class Stored:
    """Writes the rows that the first release wrote."""

    def __init__(self, feedback):
        self.feedback, self.runtime, self.sql = feedback, feedback.runtime, feedback.harness.sql

    async def suppress(self, name, source, note=None, reason="HARD_BOUNCE"):
        await self.sql(
            "INSERT INTO suppression (address_key, scope, reason, source, note)"
            " VALUES (:key, 'ALL', :reason, :source, :note)",
            key=f"{name}@example.com",
            reason=reason,
            source=source,
            note=note,
        )

    async def refusal(self, name, reply, *, replayed=False, **fields):
        """Returns the source of its suppression."""
        claim = await self.feedback.claim("relay", to=f"{name}@example.com", **fields)
        await self.feedback.record(claim, Verdict.PERMANENT, State.DEAD_LETTER)
        await self.sql(
            "WITH attempt AS (UPDATE delivery_attempt SET code = :code, error = :error WHERE delivery_id = :id)"
            " UPDATE email_recipient SET status = :status, reason = :reason WHERE message_id = :id",
            id=claim.id,
            code=reply[:9],
            error=reply[10:] or None,
            status="SUPPRESSED" if replayed else "FAILED",
            reason="HARD_BOUNCE" if replayed else reply,
        )
        return f"message {claim.id}"

    async def report(self, name, kind, words, *, kept=None, nameless=False):
        """`kept` is the event's detail, where that is not the whole reply."""
        about = await self.feedback.sent(kind, to=f"{name}@example.com")
        await self.feedback.tell(
            kind, bounce(self.feedback, kind, About(None, None, about.address) if nameless else about, words)
        )
        await self.sql(
            "WITH event AS (INSERT INTO email_event"
            " (message_id, position, inbox_id, occurred_at, type, bounce, provider, detail, event_hash)"
            " SELECT :id, :position, max(id), now(), 'BOUNCED', 'hard', :kind, :detail, int8send(max(id))"
            " FROM email_webhook_inbox)"
            " INSERT INTO suppression (address_key, scope, reason, source, note)"
            " VALUES (:key, 'ALL', 'HARD_BOUNCE', :source, :detail)",
            id=None if nameless else int(about.our_id),
            position=None if nameless else 0,
            kind=kind,
            detail=kept or words,
            key=about.address,
            source=f"provider {kind}",
        )
        return about

    async def page(self, **bounds):
        async with self.runtime.database.autocommit() as connection:
            return await find_misjudged(connection, self.runtime.keyring, View(None), **bounds)

    async def listed(self):
        return {one.address.partition("@")[0]: one.evidence for one in (await self.page()).found}


@pytest.fixture
def stored(feedback):
    return Stored(feedback)


async def test_refusals_are_judged_by_the_reply_that_the_message_kept(stored):
    for name, reply, more in [
        ("fast", TOO_FAST, {}),
        ("full", FULL, {}),
        ("private", "552 5.1.1", {}),
        ("replayed", TOO_FAST, {"replayed": True}),
        ("gone", GONE, {}),
        ("disabled", "550 5.2.1 this mailbox is disabled", {}),
        ("whose", TOO_FAST, {"replayed": True, "cc": "other@example.com"}),
    ]:
        await stored.suppress(name, await stored.refusal(name, reply, **more))
    await stored.suppress("deleted", "message 999999")
    assert await stored.listed() == {"fast": TOO_FAST, "full": FULL, "private": "552 5.1.1", "replayed": TOO_FAST}


async def test_reports_are_judged_by_the_note_or_else_by_the_post(stored):
    await stored.report("sender", "mailgun", OUR_SENDER)
    await stored.report("gone", "ses", GONE)
    await stored.report("private", "ses", "552 5.1.1 'Code 482913' found the mailbox full", kept="5.1.1")
    await stored.report("disabled", "postmark", "550 5.2.1 mailbox disabled", kept="5.2.1")
    await stored.report("late", "sendgrid", FULL, kept="5.1.1", nameless=True)
    await stored.report("late-gone", "sendgrid", GONE, kept="5.1.1", nameless=True)
    advice = "The recipient's email provider sent a hard bounce message. More of these harm your reputation."
    await stored.report("advised", "resend", f"{GONE} {advice}")
    summary = "552 5.1.1 mailbox full"
    assert await stored.listed() == {"sender": OUR_SENDER, "private": summary, "late": summary}

    await stored.sql("UPDATE email_webhook_inbox SET sealed_payload = NULL")
    assert await stored.listed() == {"sender": OUR_SENDER, "disabled": "5.2.1"}


async def test_an_imported_or_typed_note_counts_only_if_it_quotes_a_server(stored):
    await stored.suppress("fast", "import", TOO_FAST)
    await stored.suppress("vague", "import", "550 mailbox unavailable")
    await stored.suppress("bare", "import")
    await stored.suppress("typed", "admin", "left the firm, so we blocked it")
    await stored.suppress("manual", "admin", TOO_FAST, reason="MANUAL")
    assert list(await stored.listed()) == ["fast"]


async def test_any_other_sign_that_the_address_is_dead_keeps_it_off_the_list(stored):
    for name, replayed in [("refused", False), ("replayed", True)]:
        await stored.refusal(name, GONE, replayed=replayed)
        await stored.suppress(name, await stored.refusal(name, TOO_FAST))
    source = await stored.refusal("reported", TOO_FAST)
    await stored.report("reported", "ses", GONE)
    await stored.sql("UPDATE suppression SET source = :source, note = NULL WHERE note IS NOT NULL", source=source)
    await stored.suppress("imported", "import:1", TOO_FAST)
    await stored.sql(
        "INSERT INTO suppression_standby (suppression_id, source, note) SELECT max(id), 'provider ses', :note"
        " FROM suppression",
        note=GONE,
    )
    assert (await stored.page()).examined == 4
    assert await stored.listed() == {}


async def test_pages_are_bounded_by_rows_and_by_bytes(stored, monkeypatch):
    for number in range(3):
        await stored.report(f"p{number}", "ses", FULL, kept="5.1.1")
    first = await stored.page(limit=2)
    second = await stored.page(after=first.next, limit=2)
    assert (first.examined, len(first.found), second.examined, len(second.found), second.next) == (2, 2, 1, 1, None)
    monkeypatch.setattr(misjudged_bounces, "PAYLOAD_BYTES_PER_PAGE", 1)
    short = await stored.page()
    assert (short.examined, short.next) == (1, int(first.found[0].id))


async def test_a_bounce_that_records_an_opt_out_is_not_offered_for_lifting(stored):
    await stored.suppress("left", "import:1", "550 5.1.1 recipient has unsubscribed")
    await stored.suppress("full", "import:1", "550 5.1.1 mailbox full")
    assert list(await stored.listed()) == ["full"]


async def test_lifting_judges_again_and_leaves_other_reasons(stored, feedback):
    await stored.report("alive", "ses", TOO_FAST)
    await stored.suppress("alive", "admin", reason="COMPLAINT")
    under_way = await feedback.sent("ses", to="dying@example.com")
    await stored.report("dying", "ses", TOO_FAST)
    assert list(await stored.listed()) == ["alive", "dying"]

    await feedback.report("ses", replace(under_way, words=GONE), "hard")
    every_id = [id for (id,) in await stored.sql("SELECT id FROM suppression")]
    async with stored.runtime.database.transaction() as connection:
        lifted = await lift_misjudged(connection, stored.runtime.keyring, View(None), every_id)
    assert [one.address for one in lifted] == ["alive@example.com"]
    assert await feedback.suppressed() == {
        ("alive@example.com", "ALL", "COMPLAINT"),
        ("dying@example.com", "ALL", "HARD_BOUNCE"),
    }
    assert (await feedback.harness.submit(mail(to="alive@example.com", category="SECURITY"))).status == "QUEUED"
