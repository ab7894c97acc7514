"""Which mail is read from a real Dovecot, and what becomes of it there."""

from datetime import UTC, datetime, timedelta

from imapclient import DELETED, SEEN

from postroom_core.inbound.arrivals import ENVELOPE_JSON, Envelope
from postroom_core.storage.tables import PAYLOADS
from postroom_inbound.imap import folder, poll
from postroom_inbound.imap.poll import return_path
from tests.support.dovecot import Mailbox
from tests.support.filled_database import let_pass, purge
from tests.support.received import letter, process_inbox


def letters(count):
    return [letter(f"Number {number}") for number in range(count)]


def ago(**period):
    return datetime.now(UTC) - timedelta(**period)


async def envelopes(harness):
    rows = await harness.sql("SELECT * FROM email_webhook_inbox ORDER BY id")
    return [ENVELOPE_JSON.validate_json(PAYLOADS.open_row(harness.runtime.keyring, row)) for row in rows]


def test_the_envelope_sender_is_the_topmost_return_path():
    for head, sender in {
        b"Return-Path: <a@example.com>\r\nReturn-Path: <forged@example.com>": "a@example.com",
        b"return-path:\r\n <>": "",
        b"Return-Path: a@example.com": "a@example.com",
        "Return-Path: <zoë@example.com> (a comment)".encode(): "zoë@example.com",
        b"Return-Path: <a\0b@example.com>": None,
        b"Subject: none\r\n\r\nReturn-Path: <quoted@example.com>": None,
        b"X: " + b"x" * 70_000: None,
    }.items():
        assert return_path(head + b"\r\n\r\nText") == sender


async def test_by_default_each_mail_is_stored_once_as_it_is_and_the_mailbox_is_untouched(polling, mailbox, harness):
    first, second = b"Return-Path: <>\r\n" + letter() + b"\xff\xfe 8 bits\r\n", letter()
    mailbox.add(first)
    state = await polling.poll(mailbox.entry(authserv_id="MX1"))
    assert (state.condition, state.error) == ("ok", None)
    await polling.poll()
    assert await envelopes(harness) == [Envelope(recipient=None, sender="", authserv_id="mx1")]

    with mailbox.client() as client:
        client.append("INBOX", second, [SEEN])
    assert (await polling.poll()).polled_at > state.polled_at
    assert await polling.stored() == [first, second]
    assert mailbox.flags() == [set(), {SEEN}]


async def test_a_new_folder_is_read_in_full_but_not_the_history_of_an_old_one(polling, mailbox, harness, monkeypatch):
    monkeypatch.setattr(folder, "UIDS_PER_SEARCH", 2)
    ancient, last_week, this_morning, while_down, in_new_folder = letters(5)
    mailbox.add(ancient, arrived=ago(days=400))
    mailbox.add(last_week, arrived=ago(days=47))
    mailbox.add(this_morning, arrived=ago(days=40, hours=3))
    mailbox.add(while_down, arrived=ago(days=39))
    mailbox.add(in_new_folder, folder="Rückläufer", arrived=ago(days=60))
    new_folder = mailbox.entry(name="new", folder="Rückläufer")
    # The entries were added 40 days before the first poll, and one was corrected since.
    await harness.configure(inbound=[mailbox.entry(port=1), new_folder])
    await let_pass(harness, "40 days")
    await polling.poll(mailbox.entry(), new_folder)
    assert sorted(await polling.stored()) == sorted([while_down, in_new_folder])

    await polling.poll(mailbox.entry(read_since=str(ago(days=50).date())), new_folder)
    assert (await polling.stored())[2:] == [last_week, this_morning]


async def test_a_backlog_is_read_in_batches_that_follow_each_other_at_once(polling, mailbox, harness, monkeypatch):
    monkeypatch.setattr(poll, "MAILS_PER_POLL", 3)
    mailbox.add(*(mails := letters(5)))
    assert (await polling.poll(mailbox.entry(poll_seconds=600))).condition == "starting"
    assert (await polling.stored(), await harness.count("imap_poll WHERE due_at <= now()")) == (mails[:3], 1)
    assert (await polling.poll()).condition == "ok"
    assert (await polling.stored(), await harness.count("imap_poll WHERE due_at <= now()")) == (mails, 0)


async def test_a_new_uid_validity_repeats_nothing_even_after_the_inbox_has_expired(polling, mailbox, harness):
    *old, new, newest = letters(5)
    mailbox.add(*old, folder="Work")
    await polling.poll(mailbox.entry(folder="Work"))
    await process_inbox(harness)
    await let_pass(harness, "200 days")
    await purge(harness.runtime)
    assert (await harness.count("email_webhook_inbox"), await polling.stored()) == (0, [])

    ((before,),) = await harness.sql("SELECT uid_validity FROM imap_cursor")
    with mailbox.client() as client:
        client.delete_folder("Work")
    # The new mail has a UID below the cursor.
    mailbox.add(new, *old, folder="Work")
    await polling.poll()
    assert await harness.sql("SELECT uid_validity FROM imap_cursor") != [(before,)]
    assert await polling.stored() == [new]

    # A restored backup has the same UIDVALIDITY, and gives out its later UIDs again.
    await harness.sql("UPDATE imap_cursor SET last_uid = 100")
    mailbox.add(newest, folder="Work")
    await polling.poll()
    assert await polling.stored() == [new, newest]


async def test_editing_the_entry_neither_skips_nor_repeats_mail(polling, mailbox, dovecot, harness, environ):
    mails, other = letters(5), Mailbox(dovecot, environ)
    mailbox.add(*mails[:2])
    mailbox.add(mails[2], folder="Other")
    other.add(mails[3])
    await polling.poll(mailbox.entry(name="old-name"))
    await polling.poll(mailbox.entry(folder="inbox"))
    await polling.poll(mailbox.entry(host="localhost", port=dovecot.port, security="none", ca_file=None))
    assert await polling.stored() == mails[:2]
    await polling.poll(mailbox.entry(folder="Other"))
    mailbox.add(mails[4])
    await polling.poll(other.entry())
    await polling.poll(mailbox.entry())
    assert await polling.stored() == mails

    await let_pass(harness, "31 days")
    assert (await purge(harness.runtime))["imap_cursors"] == 3
    assert await harness.count("imap_cursor") == 1


async def test_stored_mail_is_marked_moved_or_deleted_and_no_other_mail_is(polling, mailbox, dovecot, environ):
    boxes = {"mark_read": mailbox, "move": Mailbox(dovecot, environ), "delete": Mailbox(dovecot, environ)}
    for box in boxes.values():
        with box.client() as client:
            client.append("INBOX", letter("Old"), [DELETED], ago(days=400))
        box.add(letter())
    await polling.poll(
        *(
            box.entry(name=action, after_storing=action, move_to="Read by Postroom" if action == "move" else None)
            for action, box in boxes.items()
        )
    )
    assert len(await polling.stored()) == 3
    assert [box.flags() for box in boxes.values()] == [[{DELETED}, {SEEN}], [{DELETED}], [{DELETED}]]
    assert boxes["move"].flags("Read by Postroom") == [set()]


async def test_a_failed_move_holds_up_no_mail_and_is_made_up_for(polling, mailbox):
    mails = letters(2)
    for mail in mails:
        mailbox.add(mail)
        state = await polling.poll(mailbox.entry(after_storing="move", move_to="no/slashes"))
    assert (state.error_code, await polling.stored(), len(mailbox.flags())) == ("after_storing", mails, 2)
    state = await polling.poll(mailbox.entry(after_storing="move", move_to="Done"))
    assert (state.condition, mailbox.flags(), len(mailbox.flags("Done"))) == ("ok", [], 2)


async def test_an_oversized_mail_is_stored_as_its_headers_and_stays_in_the_mailbox(polling, mailbox, harness):
    head = b"From: pat@example.com\r\nSubject: Scans\r\n\r\n"
    huge = head + (b"x" * 1022 + b"\r\n") * 41 * 1024
    paths = mailbox.add(huge, after := letter())
    await polling.poll(mailbox.entry(after_storing="delete"))
    assert await polling.stored() == [head, after]
    assert [path.exists() for path in paths] == [True, False]
    await process_inbox(harness)
    assert await harness.sql("SELECT status, reason FROM inbound_message ORDER BY id LIMIT 1") == [
        ("UNMATCHED", "too_large")
    ]
    paths[0].unlink()


async def test_a_mail_that_the_server_cannot_read_blocks_nothing_and_is_not_lost(polling, mailbox, harness):
    repaired, broken, removed, good = letters(4)
    paths = mailbox.add(repaired, broken, removed, good)
    for path in paths[:3]:
        path.chmod(0)
    await harness.configure(inbound=[mailbox.entry(after_storing="delete", poll_seconds=600)])
    # Dovecot hangs up over each of them.
    codes = [(await polling.poll()).error_code for _ in range(4)]
    assert (codes, await polling.stored()) == (["no_connection"] * 3 + ["fetch"], [good])

    paths[0].chmod(0o644)
    paths[2].unlink()
    await harness.sql("UPDATE imap_pending_mail SET due_at = now(), failures = :n", n=poll.MAX_FETCH_FAILURES - 1)
    await polling.poll()
    assert (await polling.poll()).condition == "ok"
    assert [one.problem for one in await envelopes(harness)] == [None, None, "unreadable"]
    _, second, third = await polling.stored()
    assert (second, third.startswith(b"X-Postroom-Imap-Uid: 2;"), mailbox.flags()) == (repaired, True, [set()])
