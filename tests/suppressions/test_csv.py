import csv
import io

import pytest
from sqlalchemy import text

from postroom.suppressions import exporting, importing
from postroom.suppressions.csv_rows import BadLine, read_rows
from postroom.suppressions.managing import add_suppression
from postroom.suppressions.suppression import Scope, SuppressionError

UMA, VIC = "uma@example.com", "vic@example.com"
BOTH = [(UMA, "COMPLAINT"), (VIC, "HARD_BOUNCE")]


def read(content):
    """An address and a reason for each good line, and the number of each bad one."""
    rows = read_rows(io.BytesIO(content if isinstance(content, bytes) else content.encode()))
    batch = importing._read_batch(rows, importing._Defaults("test", Scope.ALL, None))
    return [one.line if isinstance(one, BadLine) else (one.address_key, one.reason) for one in batch]


@pytest.mark.parametrize(
    "content",
    [
        f"Email;Reason\r\n{UMA};Complaint\r\n;\r\n\r\n{VIC};Hard bounce",
        f"reason\tE-mail Address\nspam\t{UMA}\nhard_bounce\tVic <{VIC}>\n",
        f"Suppressions, March\n\nEmail,Reason\n{UMA},complaint\nEmail,Reason\n{VIC},bounce\n",
        f"sep=;\nEmail;Reason\n{UMA};complaint\nmailto:{VIC};bounce\n",
        f"{UMA},complaint\rbounce,{VIC}\r",
        f'Address,Email,Type,Note\n"1 High St, Leeds",{UMA},complaint,"two\nlines"\n,{VIC},bounce\n',
        f"EmailAddress,Reason,LastUpdateTime\n{UMA},COMPLAINT,2030-01-01\n{VIC},BOUNCE,2030-01-01\n",
        f"Email Address,Suppression Reason,Origin\n{UMA},SpamComplaint,Recipient\n{VIC},HardBounce,Recipient\n",
        f'status,reason,email,created\n,spamreport,{UMA},1\n5.1.1,"550 5.1.1 no such user",{VIC},2\n',
    ],
)
def test_files_as_spreadsheets_and_providers_save_them(content):
    assert read(content) == BOTH


@pytest.mark.parametrize(
    "line",
    [
        "nonsense,manual",
        f"{UMA} {VIC},manual",
        f"{UMA},550 5.7.1 blocked",
        f"{UMA},manual,everything",
        f"{UMA},unsubscribe,security",
        f"{UMA},manual,all,01/02/2030",
        f'"{UMA}"x,manual',
        "a\x00b@example.com",
    ],
)
def test_a_bad_line_is_reported_by_number_and_costs_no_other(line):
    assert read(f"Email,Reason,Scope,Expires\n{UMA},complaint\n\n{line}\n{VIC},bounce\n") == [BOTH[0], 4, BOTH[1]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"Email\n{UMA}".encode("utf-16"), "UTF-8"),
        (f'Email,Note\n{UMA},"open\n{VIC},x\n', "line 2"),
        (f"Email,Email\n{UMA},{VIC}", "two columns"),
        ("x" * 200_000, "100,000 characters"),
        ("\r\n", "empty"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_trusted_is_refused_with_the_cause(content, cause):
    with pytest.raises(SuppressionError, match=cause):
        read(content)


def test_a_mailing_lists_export_stops_only_optional_mail_and_only_for_those_who_left():
    assert read(f"Email Address,UNSUB_TIME\n{UMA},2030-01-01 09:00:00") == [(UMA, "UNSUBSCRIBE")]
    assert read(f"Email,Status\n{UMA},Unsubscribed\n{VIC},Subscribed") == [(UMA, "UNSUBSCRIBE"), 3]


async def test_batches_are_committed_as_they_are_read(runtime, monkeypatch):
    monkeypatch.setattr(importing, "BATCH", 100)
    content = "".join(f"p{n}@example.com\n" for n in range(250)) + '"open\n\n'
    seen = []
    with pytest.raises(SuppressionError, match=r"line 251.*only the first 200 rows"):
        await importing.import_csv(
            runtime.database, io.BytesIO(content.encode()), source="t", progress=lambda report: seen.append(report.rows)
        )
    async with runtime.database.autocommit() as connection:
        assert (seen, await connection.scalar(text("SELECT count(*) FROM suppression"))) == ([100], 200)


async def test_an_export_holds_no_formula_and_imports_unchanged(runtime):
    everything = text("SELECT address_key, scope, reason, note, expires_at FROM suppression ORDER BY 1")
    notes = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "'quoted", "'=1", 'a;=1,"b"\n=2', "Grüße"]
    async with runtime.database.autocommit() as connection:
        for n, note in enumerate(notes):
            await add_suppression(connection, f"{'=+-p'[n % 4]}{n}@example.com", source="t", note=note)
        before = (await connection.execute(everything)).all()
        exported = "".join([page async for page in exporting.export_csv(runtime.database)])
        assert not [
            cell for row in csv.reader(io.StringIO(exported)) for cell in row if cell.startswith(tuple("=+-@\t"))
        ]
        await connection.execute(text("DELETE FROM suppression"))
        await importing.import_csv(runtime.database, io.BytesIO(exported.encode()), source="t")
        assert (await connection.execute(everything)).all() == before
