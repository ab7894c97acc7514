"""Which of the providers' events suppress an address."""

from dataclasses import replace
from datetime import timedelta

import pytest

from postroom_core.mime.bounces import BounceDiagnosis, classify_bounce
from tests.services.inbox_processor.test_processing import reprocess_all, statuses
from tests.support.harness import mail
from tests.support.hooks import VENDORS

PAT = "pat@example.com"
TOO_FAST = "550 5.2.1 This person is receiving mail at a rate that prevents more from being delivered"
FULL = "552 5.1.1 <pat@example.com>: mailbox full"
OUR_SENDER = "550 5.1.0 <bounce@mg.example.com> sender rejected"
NO_DOMAIN = "smtp; 550 5.4.4 Invalid domain"


def bounce(feedback, kind, about, words, name="hard"):
    """The provider's event, with no status but the one in `words`."""
    event = feedback.vendors[kind].event(name, replace(about, words=words))
    event.pop("status", None)
    event.get("delivery-status", {}).pop("enhanced-code", None)
    return event


async def tell(feedback, kind, *events):
    await feedback.tell(kind, *events)
    await feedback.process()


def dropped(feedback, kind, about, reason):
    return feedback.vendors[kind].event("rejected", about) | {"reason": reason}


async def test_the_reply_decides_whatever_the_provider_calls_it(feedback):
    replies = {TOO_FAST: "soft", FULL: "soft", OUR_SENDER: "soft", "550 not today": "undetermined"}
    replies |= {"550 5.0.0 no such mailbox": "hard", "": "hard"}
    sent = []
    for kind in VENDORS:
        for number, (words, expected) in enumerate(replies.items()):
            about = await feedback.sent(kind, to=f"{kind}{number}@example.com")
            event = bounce(feedback, kind, about, words)
            event.get("delivery-status", {}).pop("code", None)
            await feedback.tell(kind, event)
            sent.append((about, expected))
    await feedback.process()
    for about, expected in sent:
        assert [event.bounce for event in (await feedback.message(about)).events] == [expected], about.address
    assert await feedback.suppressed() == {(one.address, "ALL", "HARD_BOUNCE") for one, kind in sent if kind == "hard"}


@pytest.mark.parametrize("reason", ["generic", "espblock"])
async def test_mailguns_refused_sender_suppresses_no_recipient(feedback, reason):
    about = await feedback.sent("mailgun")
    await tell(feedback, "mailgun", bounce(feedback, "mailgun", about, OUR_SENDER) | {"reason": reason})
    assert [event.bounce for event in (await feedback.message(about)).events] == ["soft"]
    assert await feedback.suppressed() == set()


async def test_ses_global_list_is_a_hard_bounce_and_its_other_reports_suppress_nobody(feedback):
    ses = feedback.vendors["ses"]
    listed, forged, held = [await feedback.sent("ses", to=f"{name}@example.com") for name in ("listed", "f", "h")]
    events = ses.event("hard", listed), ses.event("complained", forged), ses.event("complained", held)
    events[0]["bounce"]["bounceSubType"] = "Suppressed"
    events[1]["complaint"]["complaintFeedbackType"] = "auth-failure"
    events[2]["complaint"] |= {"complaintSubType": "OnAccountSuppressionList", "complaintFeedbackType": None}
    await tell(feedback, "ses", *events)
    assert await feedback.suppressed() == {("listed@example.com", "ALL", "HARD_BOUNCE")}
    assert (await feedback.message(forged)).status == "SENT"
    assert [event.type for event in (await feedback.message(held)).events] == ["REJECTED"]


@pytest.mark.parametrize("category", ["TRANSACTIONAL", "SECURITY"])
async def test_a_dead_domain_is_suppressed_for_a_week(feedback, category):
    event = bounce(feedback, "ses", await feedback.sent("ses", category=category), NO_DOMAIN, "soft")
    event["bounce"]["bounceSubType"] = "General"
    await tell(feedback, "ses", event)
    ((left,),) = await feedback.harness.sql("SELECT expires_at - now() FROM suppression")
    assert timedelta(days=6, hours=23) < left <= timedelta(days=7)
    assert (await feedback.harness.submit(mail())).status == "SUPPRESSED"


@pytest.mark.parametrize("step", [1, -1], ids=["after_the_delivery", "before_it"])
async def test_an_out_of_office_note_is_no_bounce(feedback, step):
    about, ses = await feedback.sent("ses"), feedback.vendors["ses"]
    away = ses.event("soft", about)
    away["bounce"] |= {"bounceSubType": "General", "bouncedRecipients": [{"emailAddress": PAT}]}
    for event in [ses.event("delivered", about), away][::step]:
        await tell(feedback, "ses", event)
    message = await feedback.message(about)
    assert (statuses(message), [event.type for event in message.events]) == (["DELIVERED"] * 2, ["DELIVERED"])


async def test_what_a_provider_has_on_its_own_lists_is_suppressed_here_too(feedback):
    expected = set()
    for number, (kind, reason, suppression) in enumerate(
        [
            ("sendgrid", "Bounced Address", ("ALL", "HARD_BOUNCE")),
            ("sendgrid", "Spam Reporting Address", ("ALL", "COMPLAINT")),
            ("sendgrid", "Unsubscribed Address", ("MARKETING", "UNSUBSCRIBE")),
            ("sendgrid", "Spam Content", None),
            ("mailgun", "suppress-bounce", ("ALL", "HARD_BOUNCE")),
            ("mailgun", "suppress-complaint", ("ALL", "COMPLAINT")),
            ("mailgun", "suppress-unsubscribe", ("MARKETING", "UNSUBSCRIBE")),
        ]
    ):
        about = await feedback.sent(kind, to=f"p{number}@example.com", category="MARKETING")
        await feedback.tell(kind, dropped(feedback, kind, about, reason))
        expected |= {(about.address, *suppression)} if suppression else set()
    about = await feedback.sent("postmark", category="MARKETING")
    await tell(feedback, "postmark", feedback.vendors["postmark"].event("hard", about) | {"Type": "Unsubscribe"})
    assert await feedback.suppressed() == expected | {(PAT, "MARKETING", "UNSUBSCRIBE")}

    await feedback.harness.sql("DELETE FROM suppression")
    await reprocess_all(feedback)
    assert await feedback.suppressed() == set()


async def test_a_providers_list_yields_to_a_choice_or_a_lift_but_not_to_an_opt_out_that_ran_out(feedback):
    await feedback.harness.sql("""
        INSERT INTO suppression (address_key, scope, reason, source, created_at, expires_at)
        VALUES ('back@example.com', 'MARKETING', 'UNSUBSCRIBE', 'unsubscribe link', '2020-01-01', '2020-01-01'),
               ('lifted@example.com', 'ALL', 'UNSUBSCRIBE', 'lifted', '2020-01-01', '2020-01-01'),
               ('paused@example.com', 'MARKETING', 'UNSUBSCRIBE', 'cli', '2020-01-01', '2020-02-01')
    """)
    sent = [
        await feedback.sent("sendgrid", to=f"{name}@example.com", category="MARKETING")
        for name in ("back", "lifted", "paused")
    ]
    await tell(feedback, "sendgrid", *(dropped(feedback, "sendgrid", one, "Unsubscribed Address") for one in sent))
    assert await feedback.suppressed() == {("paused@example.com", "MARKETING", "UNSUBSCRIBE")}


@pytest.mark.parametrize("category", ["TRANSACTIONAL", "SECURITY"])
async def test_a_soft_bounce_does_not_come_back_through_the_providers_list(feedback, category):
    first, second = [await feedback.sent("sendgrid", category=category) for _ in range(2)]
    await tell(feedback, "sendgrid", bounce(feedback, "sendgrid", first, FULL))
    await tell(feedback, "sendgrid", dropped(feedback, "sendgrid", second, "Bounced Address"))
    assert await feedback.suppressed() == set()


async def test_a_providers_list_does_not_suppress_a_dead_domain_for_good(feedback):
    first, second = [await feedback.sent("sendgrid") for _ in range(2)]
    await tell(feedback, "sendgrid", bounce(feedback, "sendgrid", first, NO_DOMAIN))
    await feedback.harness.sql("UPDATE suppression SET expires_at = now()")
    await tell(feedback, "sendgrid", dropped(feedback, "sendgrid", second, "Bounced Address"))
    assert await feedback.harness.sql("SELECT expires_at > now() FROM suppression") == [(True,)]


@pytest.mark.parametrize(("words", "suppressions"), [(FULL, 0), ("550 5.1.1 no such user", 3)])
async def test_postmarks_listing_may_come_before_with_or_after_its_bounce(feedback, words, suppressions):
    for number, batches in enumerate([[[0], [1]], [[1], [0]], [[0, 1]]]):
        about = await feedback.sent("postmark", to=f"p{number}@example.com")
        listing = feedback.vendors["postmark"].event("unsubscribed", about) | {"SuppressionReason": "HardBounce"}
        events = [listing, bounce(feedback, "postmark", about, words)]
        for batch in batches:
            await tell(feedback, "postmark", *(events[at] for at in batch))
    assert len(await feedback.suppressed()) == suppressions


async def test_security_mail_still_goes_to_someone_who_complained(feedback):
    await feedback.report("ses", await feedback.sent("ses", category="MARKETING"), "complained")
    # A complaint has always been stored like this, so those from before an upgrade are read in the same way.
    assert await feedback.suppressed() == {(PAT, "ALL", "COMPLAINT")}
    results = await feedback.harness.submit(
        [mail(category=name) for name in ("SECURITY", "TRANSACTIONAL", "MARKETING")]
    )
    assert [result.status for result in results] == ["QUEUED", "SUPPRESSED", "SUPPRESSED"]


@pytest.mark.parametrize(
    ("category", "words"),
    [
        ("SECURITY", "550 'Code 482913' has no such mailbox to go to"),
        ("TRANSACTIONAL", f"550 {'so ' * 200} no such user"),
    ],
    ids=["private", "long"],
)
async def test_a_suppression_keeps_what_it_takes_to_judge_it_again(feedback, category, words):
    await tell(feedback, "ses", bounce(feedback, "ses", await feedback.sent("ses", category=category), words))
    ((note,),) = await feedback.harness.sql("SELECT note FROM suppression")
    assert (note, classify_bounce("", note)) == ("550 no such mailbox", BounceDiagnosis.NO_MAILBOX)
