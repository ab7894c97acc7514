import pytest
from sqlalchemy import text

from postroom_cli.operator import local_caller
from postroom_core.admin.erasure.erase import erase
from postroom_core.admin.messages import read_body
from postroom_core.admin.rekey import RekeyCounts, rekey
from postroom_core.runtime.keyring import EncryptedColumn, generate_key
from postroom_core.runtime.resources import Runtime
from postroom_core.storage import scans
from postroom_core.storage.tables import declared
from postroom_core.suppressions.unsubscribe import UnsubscribeLinks
from tests.support.command_line import run_cli
from tests.support.filled_database import FILE, everything
from tests.support.harness import Harness, mail
from tests.support.notification_harness import NotificationHarness

NEW = generate_key()


@pytest.fixture
def both(environ):
    return environ | {"POSTROOM_SECRET_KEYS": f"{NEW},{environ['POSTROOM_SECRET_KEYS']}"}


@pytest.fixture
async def rotated(environ):
    async with Runtime(environ | {"POSTROOM_SECRET_KEYS": NEW}) as runtime:
        yield runtime


async def test_everything_works_without_the_old_key(filled, runtime, both, rotated, sink):
    await filled.harness.sql(
        "INSERT INTO suppression (address_key, scope, reason, source)"
        " VALUES ('gone@example.com', 'ALL', 'MANUAL', 'test')"
    )
    await erase(runtime, local_caller(), ["gone@example.com"])

    done = await run_cli(both, "rekey", "--json")
    assert done.status == 0, done.err
    moved = {table for table, tally in done.json["by_table"].items() if tally["moved"]}
    assert moved == {table.name for table, _ in declared(EncryptedColumn)}
    assert done.err.count("email_message:") == 1
    assert "content.rekey" in (await everything(rotated))["audit_entry"]

    harness = Harness(rotated, sink)
    assert (await harness.submit(filled.invoices["pat"])).status == "DUPLICATE"
    assert (await harness.submit(filled.invoices["pat"] | {"text": "Other"})).reasons[0].code == "idempotency_conflict"
    assert (await harness.submit(mail(to="gone@example.com"))).status == "SUPPRESSED"
    assert (await UnsubscribeLinks(rotated).read(filled.links["sam"].rpartition("/")[2])).address == "sam@example.com"
    notifier = NotificationHarness(harness, http=None)
    await notifier.pass_time()
    await notifier.close()
    assert await harness.count("delivery WHERE state NOT IN ('SENT', 'SUPPRESSED') AND channel <> 'status_event'") == 0
    (last,) = [one.message for one in sink.received if one.message["X-Postroom-Id"] == filled.waiting["sam"].message_id]
    assert [part.get_content() for part in last.iter_attachments()] == ["the file", "a file"]


async def test_it_pages_waits_for_no_lock_and_can_be_repeated(harness, runtime, both, rotated, monkeypatch):
    monkeypatch.setattr(scans, "PAGE_ROWS", 4)
    monkeypatch.setattr(scans, "GROUP_BYTES", 100)
    held, *_ = await harness.submit([mail(attachments=[FILE] * 3)] * 9)
    async with Runtime(both) as rotating:
        async with runtime.database.transaction() as holder:
            await holder.execute(text(f"SELECT FROM email_content WHERE message_id = {held.message_id} FOR UPDATE"))
            first = (await rekey(rotating, local_caller())).by_table
        second = await rekey(rotating, local_caller())
    assert (first["email_content"], first["email_attachment"]) == (RekeyCounts(moved=8, left=1), RekeyCounts(moved=27))
    assert (second.total(lambda tally: tally.moved), second.total(lambda tally: tally.left)) == (1, 0)
    assert (await read_body(rotated, local_caller(), int(held.message_id))).text == "Hi"
    await everything(rotated)


async def test_a_missing_key_is_reported_and_damages_nothing(harness, runtime, rotated):
    await harness.submit(mail())
    before = (await everything(runtime))["email_content"]
    done = await run_cli(rotated.environ, "rekey")
    assert done.status == 1
    assert "email_content: 0 moved, 1 unreadable" in done.err
    assert "add their key to POSTROOM_SECRET_KEYS" in done.err
    assert await harness.count("lasting_key") == 0
    assert (await everything(runtime))["email_content"] == before
