from functools import partial

import pytest

from tests.support.command_line import run_cli

SAVED_BY_EXCEL = (
    "\ufeffEmail,Reason\r\n Uma@Example.com ,complaint\r\numa@example.com,unsubscribe\r\n"
    "vic@example.com,manual\r\nnonsense,manual\r\n"
)


@pytest.fixture
def postroom(environ):
    return partial(run_cli, environ)


async def test_a_file_saved_by_excel_and_the_commands_around_it(postroom, harness, tmp_path):
    async def listed():
        found = (await postroom("suppressions", "list", "--json")).json
        return sorted((one["address"], one["scope"], one["reason"]) for one in found)

    file = tmp_path / "list.csv"
    file.write_bytes(SAVED_BY_EXCEL.encode())
    first = await postroom("suppressions", "import", file)
    assert (first.status, first.out) == (
        1,
        "Added 3; unchanged 0; bad lines 1.\nAdded by reason: COMPLAINT 1, MANUAL 1, UNSUBSCRIBE 1.\n"
        "To undo it: postroom suppressions undo-import 1\n",
    )
    assert first.err.startswith("line 5: ")
    before = await harness.sql("SELECT * FROM suppression ORDER BY id")
    assert (await postroom("suppressions", "import", file, "--json")).json["added"] == 0
    assert await harness.sql("SELECT * FROM suppression ORDER BY id") == before
    assert await listed() == [("uma@example.com", "ALL", "COMPLAINT"), ("vic@example.com", "ALL", "MANUAL")]

    assert "--lift-complaint" in (await postroom("suppressions", "remove", "uma@example.com")).err
    await postroom("suppressions", "remove", "vic@example.com")
    await postroom("suppressions", "add", "Wes@example.com", "--scope", "marketing", "--expires", "2200-01-01")
    assert (await listed())[1:] == [("wes@example.com", "MARKETING", "MANUAL")]
    assert '"2200-01-01T00:00:00+00:00"' in (await postroom("suppressions", "export")).out
    audited = await harness.sql("SELECT action FROM audit_entry WHERE action LIKE 'suppression.%' ORDER BY id")
    assert [action.partition(".")[2] for (action,) in audited] == ["import", "import", "remove", "add", "export"]


async def test_an_import_asks_for_its_reason_and_is_listed_and_undone(postroom, harness, tmp_path):
    file = tmp_path / "opt-outs.csv"
    file.write_text("email,created\numa@example.com,1700000000\n")
    refused = await postroom("suppressions", "import", file)
    assert refused.status == 1 and "nothing was imported: line 2 gives no reason" in refused.err
    assert "--reason" in refused.err
    await postroom("suppressions", "import", file, "--reason", "unsubscribe")
    (listed,) = (await postroom("suppressions", "imports")).out.splitlines()[1:]
    assert "opt-outs.csv  DONE    UNSUBSCRIBE 1" in listed
    assert (await postroom("suppressions", "undo-import", "1")).out.startswith("Removed 1; kept 0")
    assert await harness.count("suppression") == 0


async def test_soft_bounces_are_listed_and_lifted_together(postroom, harness):
    await harness.sql("""
        INSERT INTO suppression (address_key, scope, reason, source, note)
        VALUES ('uma@example.com', 'ALL', 'HARD_BOUNCE', 'import', '552 5.1.1 mailbox full'),
               ('vic@example.com', 'ALL', 'HARD_BOUNCE', 'import', '550 5.1.1 no such user')
    """)
    (listed,) = (await postroom("suppressions", "soft-bounces")).out.splitlines()[1:]
    assert "uma@example.com" in listed and "mailbox full" in listed
    assert (await postroom("suppressions", "lift-soft-bounces", "2")).status == 1
    assert (await postroom("suppressions", "lift-soft-bounces", "--all")).out.startswith("Lifted 1.")
    assert await harness.sql("SELECT address_key FROM suppression WHERE expires_at IS NULL") == [("vic@example.com",)]


async def test_the_inbox_commands(postroom, feedback):
    await feedback.tell("postmark", {"no": "event"})
    await feedback.process()
    (entry,) = (await postroom("inbox", "list", "--status", "failed", "--json")).json
    assert "not a postmark event" in (await postroom("inbox", "show", entry["id"])).out
    assert (await postroom("inbox", "payload", entry["id"])).json == {"no": "event"}
    assert (await postroom("inbox", "reprocess", "--failed")).out == "Entries pending again: 1.\n"
    assert (await feedback.entries())[0].status == "PENDING"
    await feedback.harness.sql("UPDATE email_webhook_inbox SET sealed_payload = NULL")
    assert "has been deleted" in (await postroom("inbox", "reprocess", entry["id"])).err


async def test_every_command_keeps_to_a_tenant(postroom, harness, tmp_path):
    async def north(*words):
        return await postroom("suppressions", *words, "--tenant", "north")

    await harness.add_tenants("north")
    await postroom("suppressions", "add", "uma@example.com")
    await north("add", "vic@example.com")
    assert "north" in (await postroom("suppressions", "list")).out
    assert [one["address"] for one in (await north("list", "--json")).json] == ["vic@example.com"]
    assert "not suppressed" in (await north("remove", "uma@example.com")).err
    file = tmp_path / "north.csv"
    await north("export", file)
    await harness.sql("DELETE FROM suppression")
    assert (await north("import", file, "--json")).json["added"] == 1
    assert [one["tenant"] for one in (await north("imports", "--json")).json] == ["north"]
    assert "Removed 1;" in (await north("undo-import", "1")).out
