import asyncio

from postroom_core.delivery.outcome import Outcome, Verdict
from postroom_core.delivery.transitions import confirm_if_attempted
from postroom_dispatcher.channels.email.channel import EmailChannel
from postroom_enqueue import service as enqueue
from postroom_inbox_processor import service as inbox_processor
from tests.support.feedback import work_off
from tests.support.harness import mail
from tests.support.hooks import About
from tests.support.waiting import until


async def test_the_relay_wakes_any_number_of_processors(feedback, broker, serve):
    mails = [await feedback.sent("resend", to=f"p{n}@example.com") for n in range(10)]
    events = [feedback.vendors["resend"].event(name, one) for one in mails for name in ("delivered", "hard")]
    await feedback.tell("resend", *events[:5])
    await asyncio.gather(serve(enqueue.serve), serve(inbox_processor.serve), serve(inbox_processor.serve))
    await asyncio.gather(*(feedback.tell("resend", event) for event in events[5:]))

    async def all_processed():
        return [entry.status for entry in await feedback.entries()] == ["PROCESSED"] * 20

    await until(all_processed)
    assert (await feedback.harness.count("email_event"), len(await feedback.suppressed())) == (20, 10)


async def test_recipients_end_the_same_when_an_event_beats_the_record(feedback):
    harness = feedback.harness
    result = await harness.submit(mail(to=["ann@example.com", "bob@example.com", "cy@example.com"]))
    await feedback.report("postmark", await feedback.sent("postmark", to="bob@example.com"), "hard")

    class Overtaken(EmailChannel):
        async def send(self, parcel):
            async with harness.runtime.database.transaction() as connection:
                await confirm_if_attempted(connection, [parcel.id])
            refused = {"cy@example.com": Outcome(Verdict.BAD_RECIPIENT, "406")}
            return parcel.interpret(Outcome(Verdict.ACCEPTED, recipients=refused))

    await work_off(harness.runtime, Overtaken(harness.runtime))
    message = await feedback.message(About(result.message_id))
    assert [one.status for one in message.recipients] == ["SENT", "SUPPRESSED", "FAILED"]
