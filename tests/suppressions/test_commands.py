import asyncio
import json

import pytest
from typer.testing import CliRunner

from postroom_cli import operator
from postroom_cli.main import app
from tests.support.feedback import feedback

__all__ = ["feedback"]

SAVED_BY_EXCEL = (
    "\ufeffEmail,Reason\r\n Uma@Example.com ,complaint\r\numa@example.com,unsubscribe\r\n"
    "vic@example.com\r\nnonsense,manual\r\n"
)


@pytest.fixture
def postroom(environ, monkeypatch):
    monkeypatch.setattr(operator, "configure_logs", lambda _: None)
    return lambda *arguments: asyncio.to_thread(CliRunner().invoke, app, list(map(str, arguments)), env=environ)


async def test_a_file_saved_by_excel_and_the_commands_around_it(postroom, office, tmp_path):
    async def listed():
        found = json.loads((await postroom("suppressions", "list", "--json")).stdout)
        return sorted((one["address"], one["scope"], one["reason"]) for one in found)

    file = tmp_path / "list.csv"
    file.write_bytes(SAVED_BY_EXCEL.encode())
    first = await postroom("suppressions", "import", file)
    assert (first.exit_code, first.stdout) == (1, "Added 3; unchanged 0; bad lines 1.\n")
    assert first.stderr.startswith("line 5: ")
    before = await office.sql("SELECT * FROM suppression ORDER BY id")
    assert json.loads((await postroom("suppressions", "import", file, "--json")).stdout)["added"] == 0
    assert await office.sql("SELECT * FROM suppression ORDER BY id") == before
    assert await listed() == [("uma@example.com", "ALL", "COMPLAINT"), ("vic@example.com", "ALL", "MANUAL")]

    assert "--lift-complaint" in str((await postroom("suppressions", "remove", "uma@example.com")).exception)
    await postroom("suppressions", "remove", "vic@example.com")
    await postroom("suppressions", "add", "Wes@example.com", "--scope", "marketing", "--expires", "2200-01-01")
    assert (await listed())[1:] == [("wes@example.com", "MARKETING", "MANUAL")]
    assert '"2200-01-01T00:00:00+00:00"' in (await postroom("suppressions", "export")).stdout
    audited = await office.sql("SELECT action FROM audit_entry WHERE action LIKE 'suppression.%' ORDER BY id")
    assert [action.partition(".")[2] for (action,) in audited] == ["import", "import", "remove", "add", "export"]


async def test_the_inbox_commands(postroom, feedback):
    await feedback.tell("postmark", {"no": "event"})
    await feedback.process()
    (entry,) = json.loads((await postroom("inbox", "list", "--status", "failed", "--json")).stdout)
    assert "no postmark event" in (await postroom("inbox", "show", entry["id"])).stdout
    assert json.loads((await postroom("inbox", "payload", entry["id"])).stdout) == {"no": "event"}
    assert (await postroom("inbox", "reprocess", "--failed")).stdout == "Entries pending again: 1.\n"
    assert (await feedback.entries())[0].status == "PENDING"
    await feedback.office.sql("UPDATE email_webhook_inbox SET sealed_payload = NULL")
    assert "has been deleted" in str((await postroom("inbox", "reprocess", entry["id"])).exception)
