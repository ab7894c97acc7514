"""Mail whose replies are tracked, and answers to received mail."""

import asyncio

import pytest

from postroom_core.email import answers
from postroom_core.email.intake import EmailHandler
from postroom_core.email.tokens import Purpose, TokenReader
from postroom_core.intake.command import receive
from postroom_core.intake.intake import Intake
from postroom_core.suppressions.lasting_keys import token_keys
from tests.support.console import dispatch
from tests.support.harness import encoded, mail
from tests.support.received import arrive, dsn, letter
from tests.support.smtp_sink import SmtpSink

RECORD = {"table": "orders", "id": "17"}
ROUTES = [
    {"name": "support", "to": "support@example.com", "producer": "default"},
    {"name": "nobodys", "to": "info@example.com"},
]


@pytest.fixture
def configure(harness, sink):
    def configure(**settings):
        usual = {"reply_domain": "in.example.com", "from_name": "Shop", "reply_to": "desk@example.com"}
        return harness.configure(providers=[sink.provider(**usual | settings)], inbound_routes=ROUTES)

    return configure


@pytest.fixture
def send(harness, sink):
    async def send(command):
        result = await harness.submit(command)
        assert result.status == "QUEUED", result.reasons
        await dispatch(harness.runtime)
        return result, sink.received[-1].message

    return send


def answer(id, **fields):
    return {"in_reply_to": str(id), "text": "Gladly."} | fields


def codes(result):
    return [(reason.code, reason.field) for reason in result.reasons]


def reply_to(runtime, message):
    """The addresses in Reply-To. A signed one is given as its message's id and its recipient's position."""
    tokens, found = TokenReader(token_keys(runtime.keyring)), []
    for one in message["Reply-To"].addresses:
        if token := tokens.read_address(one.addr_spec):
            assert (token.purpose, one.display_name, one.domain) == (Purpose.REPLY, "Shop", "in.example.com")
            assert token.belongs_to(message["Message-ID"])
        found.append((token.message_id, token.position) if token else one.addr_spec)
    return found


async def test_which_mail_gets_a_signed_reply_address(harness, configure, send, runtime):
    assert codes(await harness.submit(mail(track_replies=True))) == [("no_reply_domain", "track_replies")]
    await configure()
    notice = {"category": "NOTIFICATION", "linked_record": RECORD}
    for fields, position, others in [
        (notice, 0, []),
        ({"track_replies": True, "cc": "sam@example.com"}, None, []),
        ({"track_replies": True, "reply_to": "kim@example.com"}, 0, ["kim@example.com"]),
    ]:
        result, sent = await send(mail(**fields))
        assert reply_to(runtime, sent) == [(int(result.message_id), position), *others]
    for fields in ({"linked_record": RECORD}, {"category": "NOTIFICATION"}, notice | {"track_replies": False}):
        assert reply_to(runtime, (await send(mail(**fields)))[1]) == ["desk@example.com"]
    assert reply_to(runtime, (await send(mail(**notice, reply_to="kim@example.com")))[1]) == ["kim@example.com"]


async def test_a_notification_keeps_its_address_in_a_fallback_and_a_resend_gets_its_own(harness, sink, notifier):
    async with SmtpSink() as spare:
        main = sink.provider(reply_domain="in.example.com", from_name="Shop", fallback="spare")
        await harness.configure(providers=[main, spare.provider(name="spare", default=False)])
        await notifier.topic("email")
        sink.always["MAIL"] = "451 4.3.0 later"
        await notifier.notify(linked_record=RECORD)
        await notifier.dispatch()
        ((id,),) = await harness.sql("SELECT id FROM email_message")
        copy = await notifier.call("POST", f"/emails/{id}/resend")
        # The first attempt fails over, and the second is the fallback's.
        for _ in range(2):
            await dispatch(harness.runtime)
    found = [reply_to(harness.runtime, one.message) for one in spare.received]
    assert found == [[(id, 0)], [(int(copy["message_id"]), 0)]]


async def test_an_answer_stays_in_its_thread(harness, configure, send, runtime, notifier):
    await configure()
    first, sent = await send(mail(subject="Your order", track_replies=True, linked_record=RECORD))
    thread = {"Message_ID": "<2@example.com>", "In_Reply_To": first.rfc_message_id, "Reply_To": "eve@example.org"}
    id = await arrive(harness, letter(Subject="My diagnosis", **thread), sent["Reply-To"].addresses[0].addr_spec)
    result, sent = await send(answer(id))
    assert (sent["To"], sent["Subject"]) == ("pat@example.com", "Re: Your order")
    assert (sent["In-Reply-To"], sent["References"]) == ("<2@example.com>", f"{first.rfc_message_id} <2@example.com>")
    assert (sent.get_all("Auto-Submitted"), sent["X-Auto-Response-Suppress"]) == (["auto-replied"], "OOF, AutoReply")
    assert reply_to(runtime, sent) == [(int(result.message_id), 0)]
    message = await harness.message(result)
    assert (message.linked_record, message.classified) == (RECORD, False)
    assert await harness.subjects() == ["Your order", None]
    copy = await notifier.call("POST", f"/emails/{result.message_id}/resend")
    links = await harness.sql("SELECT message_id, inbound_id FROM email_answer ORDER BY 1")
    assert links == [(int(result.message_id), id), (int(copy["message_id"]), id)]


async def test_a_received_subject_goes_only_to_its_writer_and_only_as_classified_mail(harness, configure, send):
    await configure()
    id = await arrive(harness, letter(Subject="RE: My diagnosis"))
    assert codes(await harness.submit(answer(id))) == [("missing_subject", "subject")]
    _, sent = await send(answer(id, subject="Your question"))
    assert (sent["Subject"], await harness.subjects()) == ("Your question", [None])
    await configure(phi_allowed=True)
    assert codes(await harness.submit(answer(id, cc="sam@example.com"))) == [("missing_subject", "subject")]
    result, sent = await send(answer(id))
    assert (sent["Subject"], (await harness.message(result)).classified) == ("RE: My diagnosis", True)


async def test_hostile_headers_stay_inside_their_own(harness, configure, send):
    await configure(phi_allowed=True)
    ids = [f"<{number}-{'x' * 100}@example.com>" for number in range(200)]
    raw = (
        "From: pat@example.com\r\nSubject: =?utf-8?q?a=0D=0ABcc:_eve@example.org?=\r\n"
        f"Message-ID: <{'y' * 800}@example.com>\r\nReferences: " + "\r\n ".join(ids) + " <a\rBcc: b>\r\n\r\nHi\r\n"
    )
    _, sent = await send(answer(await arrive(harness, raw.encode())))
    assert (sent["Bcc"], sent["In-Reply-To"]) == (None, None)
    assert sent["Subject"].split() == ["Re:", "a", "Bcc:", "eve@example.org"]
    assert [id for id in sent["References"].split() if id in ids] == [ids[0], *ids[-6:]]


async def test_only_its_producer_may_answer_a_mail_and_only_a_persons(harness, configure):
    await configure(phi_allowed=True)
    await harness.add_tenants("clinic")
    id = await arrive(harness, letter())
    nobodys, waiting = [await arrive(harness, letter(), to) for to in ("info@example.com", "other@example.com")]
    unknown = (await harness.submit(answer(10**17))).reasons
    assert [reason.code for reason in unknown] == ["unknown_inbound"]
    for other in (nobodys, waiting):
        assert (await harness.submit(answer(other))).reasons == unknown
    for result in (await harness.submit(answer(id), "other"), await harness.submit(answer(id, tenant="clinic"))):
        assert codes(result) == [("unknown_inbound", "in_reply_to")]
    assert codes(await harness.submit(answer("<1@example.com>"))) == [("invalid_field", "in_reply_to")]
    own_thread = answer(id, headers={"references": "<1@example.com>"})
    assert codes(await harness.submit(own_thread)) == [("conflicting_fields", "headers.references")]

    automatic = [await arrive(harness, raw) for raw in (letter(Auto_Submitted="auto-replied"), dsn())]
    automatic.append(await arrive(harness, letter(), sender=""))
    await harness.sql("UPDATE inbound_message SET status = 'ROUTED', producer = 'default', tenant = 'default'")
    for other in automatic:
        assert codes(await harness.submit(answer(other))) == [("not_answerable", "in_reply_to")]
    assert (await harness.submit(answer(id) | {"in_reply_to": id})).status == "QUEUED"


async def test_answers_are_limited_for_each_mail_and_each_sender(harness, configure, monkeypatch):
    monkeypatch.setattr(answers, "MAX_DAILY_ANSWERS_TO_A_SENDER", 11)
    await configure(phi_allowed=True)
    first, second = [await arrive(harness, letter()) for _ in range(2)]
    other = await arrive(harness, letter(sender="sam@example.com"))
    results = await harness.submit([answer(id) for id in (*[first] * 11, second, second, other)])
    refused = {at: result.reasons[0].code for at, result in enumerate(results) if result.reasons}
    assert refused == {10: "too_many_answers", 12: "too_many_answers"}
    await harness.sql("UPDATE delivery SET created_at = now() - interval '25 hours'")
    assert [one.status for one in await harness.submit([answer(first), answer(second)])] == ["REFUSED", "QUEUED"]


async def test_what_changes_between_draft_and_store_is_noticed(harness, configure, runtime, monkeypatch):
    monkeypatch.setattr(answers, "MAX_ANSWERS_TO_A_MAIL", 1)
    await configure(phi_allowed=True)

    async def submit(id, meanwhile):
        class Interrupted(EmailHandler):
            async def stage(self, drafts):
                if drafts:
                    await meanwhile()

        (result,) = await Intake(runtime, Interrupted(runtime)).submit(receive(encoded(answer(id)), "default").commands)
        return [reason.code for reason in result.reasons]

    id, both_drafted = await arrive(harness, letter()), asyncio.Barrier(2)
    assert sorted(await asyncio.gather(*(submit(id, both_drafted.wait) for _ in range(2)))) == [
        [],
        ["too_many_answers"],
    ]
    id = await arrive(harness, letter())
    assert await submit(id, lambda: harness.sql("DELETE FROM inbound_message")) == ["unknown_inbound"]
    assert await harness.count("email_message") == 1
