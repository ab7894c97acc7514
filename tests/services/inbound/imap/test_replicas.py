"""Several pollers on one mailbox, of which some freeze or die."""

import asyncio
import signal

import pytest
from sqlalchemy import text

from postroom_cli.roles import choose_roles
from postroom_core.inbound.sources.imap import ImapSource
from postroom_inbound.imap import leases, service
from postroom_inbound.imap.connection import MailboxError
from postroom_inbound.imap.cursor import Cursor, read_position
from postroom_inbound.imap.leases import LeaseLostError, claim_due
from postroom_inbound.imap.poll import poll_mailbox
from tests.support.received import letter
from tests.support.waiting import until


def test_the_poller_runs_with_all_and_with_the_listener():
    assert "imap" in choose_roles(["all"])
    assert (choose_roles(["inbound"]), choose_roles(["imap"])) == (["imap", "inbound"], ["imap"])


async def test_two_replicas_follow_the_configuration_and_store_each_mail_once(
    polling, mailbox, harness, serve, monkeypatch
):
    monkeypatch.setattr(service, "CHECK_SECONDS", 0.01)
    for _ in range(2):
        await serve(service.serve)
    mails = [letter() for _ in range(21)]
    mailbox.add(*mails[:20])
    mailbox.add(mails[20], folder="Other")
    await harness.configure(inbound=[mailbox.entry(poll_seconds=3600)])
    await until(lambda: harness.count("imap_poll WHERE polled_at IS NOT NULL"))
    await harness.configure(inbound=[mailbox.entry(poll_seconds=3600, folder="Other")])
    await until(lambda: harness.sql("SELECT 1 FROM inbound_message HAVING count(*) >= 21"))
    assert await polling.stored() == mails
    await harness.configure(inbound=[])
    assert await harness.count("imap_poll") == 0


async def test_a_poller_that_has_lost_its_lease_changes_nothing(polling, mailbox, harness, runtime):
    entry = mailbox.entry(after_storing="delete")
    source = ImapSource(**entry)
    await polling.poll(entry)
    mailbox.add(letter())
    await harness.sql("UPDATE imap_poll SET due_at = now()")
    claims = await asyncio.gather(*(claim_due(runtime.database) for _ in range(4)))
    (frozen,) = (lease for claimed in claims for lease in claimed)
    key = source.mailbox_key(mailbox.user)
    position = await read_position(frozen, key)
    cursor = await Cursor.open(frozen, key, position)

    await harness.sql("UPDATE imap_poll SET due_at = now()")
    (successor,) = await claim_due(runtime.database)
    for attempt in (lambda: cursor.skip(1), lambda: poll_mailbox(runtime, frozen, source, None)):
        with pytest.raises(LeaseLostError):
            await attempt()
    await frozen.fail(MailboxError("timeout", "late"), 0)
    assert await harness.sql("SELECT lease, error_code FROM imap_poll") == [(successor.id, None)]
    assert (await polling.stored(), len(mailbox.flags())) == ([], 1)

    await poll_mailbox(runtime, successor, source, None)
    with pytest.raises(MailboxError, match="another entry"):
        await Cursor(successor, key, position).skip(5)
    await harness.configure(inbound=[mailbox.entry()])
    with pytest.raises(LeaseLostError):
        await successor.renew()


async def test_a_poller_that_freezes_inside_a_transaction_is_taken_over(mailbox, harness, runtime, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.3)
    await harness.configure(inbound=[mailbox.entry()])
    (frozen,) = await claim_due(runtime.database)
    with pytest.raises(Exception, match="closed"):
        async with frozen.transaction() as connection:
            await connection.execute(text("UPDATE imap_poll SET error = 'late'"))
            await until(lambda: claim_due(runtime.database))
    assert await harness.sql("SELECT error FROM imap_poll") == [(None,)]


async def test_kill_9_in_mid_poll_loses_and_repeats_nothing(polling, mailbox, harness, runtime, start_service):
    mailbox.add(*(mails := [letter() for _ in range(6)]))
    process = await start_service("imap")
    # The fourth mail's transaction stops at its very end, with the mail and the cursor written.
    await harness.sql(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END'"
    )
    await harness.sql(
        "CREATE TRIGGER hold AFTER INSERT ON imap_pending_mail FOR EACH ROW WHEN (NEW.uid = 4) EXECUTE FUNCTION hold()"
    )
    async with runtime.database.transaction() as holder:
        await holder.execute(text("SELECT pg_advisory_xact_lock(7)"))
        await harness.configure(inbound=[mailbox.entry(after_storing="move", move_to="Done")])
        waiting = "pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
        await until(lambda: harness.count(waiting))
        assert await process.end(signal.SIGKILL) == -signal.SIGKILL
    assert (await polling.stored(), len(mailbox.flags())) == (mails[:3], 6)

    assert (await polling.poll()).condition == "ok"
    assert (await polling.stored(), mailbox.flags(), len(mailbox.flags("Done"))) == (mails, [], 6)
    assert await harness.count("imap_pending_mail") == 0
