"""Commands, notifications and resends get the same treatment, because one class creates their messages."""

from postroom_core.delivery.model import SMALL_DELIVERY_BYTES
from postroom_core.suppressions.suppression import SuppressionReason
from tests.support.harness import mail
from tests.support.notification_harness import PAT
from tests.support.suppressions import add_suppression


async def test_every_source_of_mail_heeds_a_suppression(harness, notifier):
    await notifier.topic("email")
    async with harness.runtime.database.transaction() as connection:
        await add_suppression(connection, PAT["email"], source="test", reason=SuppressionReason.HARD_BOUNCE)
    original = await harness.submit(mail(to=PAT["email"]))
    await notifier.call("POST", f"/emails/{original.message_id}/resend")
    await notifier.notify()
    await notifier.prefer(digest="daily")
    await notifier.notify()
    await notifier.pass_time()
    stored = await harness.sql("""
        SELECT linked_table, resent_from IS NOT NULL, state, status, reason
        FROM email_message JOIN delivery USING (id) JOIN email_recipient ON message_id = id ORDER BY id
    """)
    sources = [(None, False), (None, True), ("notification", False), ("digest", False)]
    assert await harness.subjects() == ["Hello", "Hello", None, None]
    assert stored == [(*source, "SUPPRESSED", "SUPPRESSED", "HARD_BOUNCE") for source in sources]


async def test_mail_with_a_tiny_attachment_is_scheduled_as_large_and_so_is_its_copy(harness, notifier):
    await harness.submit(mail())
    original = await harness.submit(mail(attachments=[{"filename": "a.txt", "content": "YWJj"}]))
    await notifier.dispatch()
    await notifier.call("POST", f"/emails/{original.message_id}/resend")
    sizes = await harness.sql("SELECT size_bytes FROM delivery ORDER BY id")
    assert [size > SMALL_DELIVERY_BYTES for (size,) in sizes] == [False, True, True]
    assert await harness.count("email_attachment") == 2
