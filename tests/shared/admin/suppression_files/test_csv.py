"""What the lines of a file are read as. Nothing here needs a database."""

import io
import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from postroom_core.admin.suppression_files import csv_rows
from postroom_core.admin.suppression_files.csv_rows import BadLine, read_rows
from postroom_core.admin.suppression_files.import_lines import LeftOut, LineReader
from postroom_core.admin.suppression_files.import_tenants import ImportTenants
from postroom_core.suppressions.suppression import Scope, SuppressionError, SuppressionReason

UMA, VIC = "uma@example.com", "vic@example.com"
BOTH = [(UMA, "COMPLAINT"), (VIC, "HARD_BOUNCE")]
NOW = datetime(2029, 6, 1, tzinfo=UTC)


def lines(content, chosen=None):
    tenants = ImportTenants("default", {"default"}, is_chosen=False, shares_bounces=True)
    reader = LineReader(Scope.ALL, chosen and SuppressionReason(chosen), tenants, NOW)
    rows = read_rows(io.BytesIO(content if isinstance(content, bytes) else content.encode()))
    return [row if isinstance(row, BadLine) else reader.read(row) for row in rows]


def read(content, chosen=None):
    """An address and a reason for each good line, the number of each bad one, and why the others are left out."""
    return [
        one.line
        if isinstance(one, BadLine)
        else one.name
        if isinstance(one, LeftOut)
        else (one.address_key, one.reason)
        for one in lines(content, chosen)
    ]


def reasons(content, chosen=None):
    return [one[1] if isinstance(one, tuple) else one for one in read(content, chosen)]


@pytest.mark.parametrize(
    "content",
    [
        f"Email;Reason\r\n{UMA};Complaint\r\n;\r\n\r\n{VIC};Hard bounce",
        f"reason\tE-mail Address\nspam\t{UMA}\nhard_bounce\tVic <{VIC}>\n",
        f"Suppressions, March\n\nEmail,Reason\n{UMA},complaint\nEmail,Reason\n{VIC},bounce\n",
        f"Emails\nEmail,Reason\n{UMA},complaint\n{VIC},bounce\n",
        f"Email bounces,,\n,,\nContact email,Reason,\n{UMA},Marked as spam,\n{VIC},BOUNCED,\n",
        f"sep=;\nEmail;Reason\n{UMA};complaint\nmailto:{VIC};bounce\n",
        f"{UMA},complaint\rbounce,{VIC}\r",
        f'Address,Email,Type,Note\n"1 High St, Leeds",{UMA},complaint,"two\nlines"\n,{VIC},bounce\n',
        f"Address,Email format,Sender email,Customer e-mail,Type\nLeeds,html,us@a.example,{UMA},spam\n,,,{VIC},hard\n",
        f'status,reason,email,created\n,spamreport,{UMA},1\n5.1.1,"550 5.1.1 no such user",{VIC},2\n',
        f"Prénom;Email;Reason\r\nRené;{UMA};spam\r\nZoë;{VIC};bounce\r\n".encode("cp1252"),
        f"Email\tReason\r\n{UMA}\tspam\r\n{VIC}\tbounce\r\n".encode("utf-16"),
        f"\ufeffEmail\tReason\r\n{UMA}\tspam\r\n{VIC}\tbounce\r\n".encode("utf-16-be"),
    ],
)
def test_files_as_people_and_spreadsheets_save_them(content):
    assert read(content) == BOTH


def test_a_line_break_or_a_letter_may_straddle_two_reads(monkeypatch):
    monkeypatch.setattr(csv_rows, "_CHUNK_BYTES", 1)
    for encoding in ("utf-8-sig", "utf-16"):
        found = lines(f"Email,Note\r\n{UMA},Grüße\r\nnonsense\r\n".encode(encoding), "MANUAL")
        assert (found[0].note, found[1].line) == ("Grüße", 3)


EXPORTS = {
    "ses": (
        f"EmailAddress,Reason,LastUpdateTime\n{UMA},COMPLAINT,2028-01-01T10:00:00+00:00\n{VIC},BOUNCE,1830000000.5\n",
        ["COMPLAINT", "HARD_BOUNCE"],
    ),
    "sendgrid bounces": (
        "status,reason,email,created\n"
        f'5.1.1,"5.1.1 Nobody lives here",{UMA},1830000000\n'
        f'5.1.1,"554 that account is not ours",{UMA},1830000000\n'
        f'5.0.0,"550 unknown user",{UMA},1830000000\n'
        f'5.1.1,"552 5.1.1 mailbox full",{UMA},1830000000\n'
        f'5.7.1,"550 5.7.1 Message looks like spam",{UMA},1830000000\n'
        f'4.0.0,"i/o timeout",{UMA},1830000000\n'
        f'550,"550 Requested action not taken",{UMA},1830000000\n',
        ["HARD_BOUNCE"] * 3 + ["SOFT"] * 3 + ["UNCLEAR"],
    ),
    "sendgrid opt-outs": (f"email,created\n{UMA},1830000000\n", ["NO_REASON"]),
    "mailgun bounces": (
        "address,code,error,created_at\n"
        f'{UMA},550,No such mailbox,"Tue, 04 Jan 2028 10:00:00 UTC"\n'
        f'{VIC},550,5.1.0 <bounce@mg.example.com> sender rejected,"Tue, 04 Jan 2028 10:00:00 UTC"\n',
        ["HARD_BOUNCE", "SOFT"],
    ),
    "mailgun opt-outs": (f'address,tags,created_at\n{UMA},*,"Tue, 04 Jan 2028 10:00:00 UTC"\n', ["NO_REASON"]),
    "postmark suppressions": (
        "Email Address,Suppression Reason,Origin,Created At\n"
        f"{UMA},SpamComplaint,Recipient,\n{UMA},HardBounce,Recipient,\n"
        f"{UMA},ManualSuppression,Recipient,\n{UMA},ManualSuppression,Customer,\n",
        ["COMPLAINT", "HARD_BOUNCE", "UNSUBSCRIBE", "MANUAL"],
    ),
    "postmark bounces": (
        f"Email,Type,BouncedAt\n{UMA},HardBounce,\n{UMA},SoftBounce,\n{UMA},Blocked,\n{UMA},SpamNotification,\n",
        ["HARD_BOUNCE", "SOFT", "SOFT", "SOFT"],
    ),
    "mailchimp unsubscribed": (
        f'Email Address,Address,OPTIN_TIME,UNSUB_TIME,UNSUB_REASON\n{UMA},"1 High St",,2028-01-01 09:00:00,SPAM\n',
        ["UNSUBSCRIBE"],
    ),
    "mailchimp cleaned": (f"Email Address,OPTIN_TIME,CLEAN_TIME\n{UMA},,2028-01-01 09:00:00\n", ["HARD_BOUNCE"]),
    "mailchimp subscribed": (f"Email Address,OPTIN_TIME\n{UMA},2028-01-01 09:00:00\n", ["NO_REASON"]),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_providers_exports(export):
    content, expected = EXPORTS[export]
    assert reasons(content) == expected


@pytest.mark.parametrize(
    ("heading", "cells", "chosen", "expected"),
    [
        ("Status", "blocklisted", None, "UNSUBSCRIBE"),
        ("Status", "blocklisted", "MANUAL", "MANUAL"),
        ("Status", "Blocked", None, "SOFT"),
        ("Status", "Blocked", "HARD_BOUNCE", "SOFT"),
        ("Status", "Blocked", "MANUAL", "MANUAL"),
        ("Status", "Subscribed", "UNSUBSCRIBE", 2),
        ("Reason", "Too many emails", None, 2),
        ("Reason", "Too many emails", "UNSUBSCRIBE", "UNSUBSCRIBE"),
        ("Reason", "no such user any more", "UNSUBSCRIBE", "UNSUBSCRIBE"),
        ("Reason", "550 no", "HARD_BOUNCE", "HARD_BOUNCE"),
        ("Reason", "452 over quota", "HARD_BOUNCE", "SOFT"),
        ("Reason", "", "HARD_BOUNCE", "HARD_BOUNCE"),
        ("Type,Reason", "Hard bounce,552 mailbox is full", None, "SOFT"),
        ("Reason,Bounce type", "Bounce,Transient", None, "SOFT"),
        ("Reason,Status", "Bounce,Active", None, "HARD_BOUNCE"),
        ("Type", "Permanent", "UNSUBSCRIBE", "UNSUBSCRIBE"),
        ("Status,Unsubscribed at", "Subscribed,2028-01-01", None, 2),
        ("Status,Unsubscribed at", "Blocked,2028-01-01", None, "UNSUBSCRIBE"),
        ("Status,Unsubscribed", "Active,yes", None, "UNSUBSCRIBE"),
        *(
            (f"Type,{heading}", f"{word},{cell}", None, "UNSUBSCRIBE")
            for heading, cell in [("Status", "Unsubscribed"), ("Opted out", "yes")]
            for word in ("Manual", "Permanent", "Blocked")
        ),
        ("Type,Status,Error", "Bounce,Unsubscribed,552 mailbox full", None, "UNSUBSCRIBE"),
        ("Type,Status,Error", "Bounce,Unsubscribed,550 no such user", None, "HARD_BOUNCE"),
        ("Type,Reason", "Bounce,Spam", None, "SOFT"),
        ("Type,Reason", "Blocked,Spam", None, "COMPLAINT"),
        ("Code", "451", "UNSUBSCRIBE", "UNSUBSCRIBE"),
        ("Error", "452 over quota", "COMPLAINT", "COMPLAINT"),
        ("Type,Error", "Bounce,550 5.1.1 recipient has unsubscribed", None, "UNSUBSCRIBE"),
        ("Error", "550 5.1.1 recipient complained", "COMPLAINT", "COMPLAINT"),
        ("Error", "550 5.1.1 no such user; send complaints to postmaster", None, "HARD_BOUNCE"),
        ("Error", "452 over quota", "MANUAL", "SOFT"),
        ("Reason", "Custom", None, "UNSUBSCRIBE"),
        ("Unsubscribed at", "NULL", None, "NO_REASON"),
        ("Unsubscribed at", "0000-00-00 00:00:00", None, "NO_REASON"),
        ("Unsubscribed", "FALSE", "HARD_BOUNCE", "HARD_BOUNCE"),
        ("Unsubscribed", "TRUE", None, "UNSUBSCRIBE"),
        ("Unsubscribed", "2028-01-01", None, "UNSUBSCRIBE"),
        ("Unsubscribed", "FALSE", "UNSUBSCRIBE", 2),
        ("Unsubscribed", "", "UNSUBSCRIBE", 2),
    ],
)
def test_the_reason_comes_from_the_line_or_the_operator_and_is_never_guessed(heading, cells, chosen, expected):
    assert reasons(f"Email,{heading}\n{UMA},{cells}\n", chosen) == [expected]


def test_a_bounce_keeps_its_reply_and_a_dead_domain_expires():
    mailbox, domain = lines(f"reason,status,email\nuser unknown,5.1.1,{UMA}\ndomain not found,5.1.2,{VIC}\n")
    assert (mailbox.note, mailbox.expires_at) == ("5.1.1 user unknown", None)
    assert domain.expires_at == NOW + timedelta(days=7)


@pytest.mark.parametrize(
    "spelling",
    [
        *("2030-03-14", "2030/03/14", "14/03/2030", "3/14/2030", "3/14/2030 12:00 AM", "14.03.2030", "47556"),
        *("14 March 2030", "Mar 14, 2030", "Thu, 14 Mar 2030 02:00:00 +0200", "14 Mar 2030 02:00 GMT+2"),
        *("1899676800", "1899676800000", "2030-03-14 00:00:00 UTC"),
    ],
)
def test_spellings_of_an_expiry(spelling):
    (line,) = lines(f'Email,Expires\n{UMA},"{spelling}"\n', "MANUAL")
    assert line.expires_at == datetime(2030, 3, 14, tzinfo=UTC)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("nonsense,manual", "no @"),
        ("nonsense,550 5.7.1 blocked", "no @"),
        (f"{UMA} {VIC},manual", "more than one address"),
        (f"{UMA},moved house", "the reason is none"),
        (f"{UMA},manual,everything", "the scope is none"),
        (f"{UMA},unsubscribe,security", "ignores unsubscribes"),
        (f"{UMA},manual,all,01/02/2030", "two different days"),
        (f"{UMA},manual,all,March 2030", "not a date"),
        (f"{UMA},manual,all,14 Mar 2030 09:00 IST", "not a date"),
        (f"{UMA},manual,all,,{VIC}", "more cells"),
        (f'"{UMA}"x,manual', "quotation mark"),
        ("a\x00b@example.com", "before the @"),
    ],
)
def test_a_bad_line_is_reported_by_number_and_costs_no_other(line, cause):
    content = f"Email,Reason,Scope,Expires\n{UMA},complaint\n\n{line}\n{VIC},bounce\n"
    assert read(content) == [BOTH[0], 4, BOTH[1]]
    assert cause in lines(content)[1].problem


def workbook():
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<t>Email</t>\n<t>{UMA}</t>\n")
    return packed.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"Email,Note\n{UMA},x\n{VIC},René\n".encode("cp1252"), "line 3: the file is not UTF-8"),
        ("rené@example.com\n".encode("cp1252"), "line 1: the file is not UTF-8"),
        (f"Email\n{UMA}".encode("utf-16-le"), "unmarked UTF-16"),
        (f"Email\n{UMA}".encode("utf-16")[:-1], "cut short"),
        (workbook(), r"workbook \(\.xlsx"),
        ('{\n  "SuppressedDestinationSummaries": []\n}', "JSON"),
        (f'Email,Note\n{UMA},"open\n{VIC},x\n', "line 2"),
        (f"Email,Email\n{UMA},{VIC}", "two columns"),
        (f"Work email,Home email\n{UMA},{VIC}", "columns 1 and 2"),
        ("x" * 200_000, "100,000 characters"),
        ("\r\n", "empty"),
        ("", "empty"),
    ],
    ids=range(12),
)
def test_a_file_that_cannot_be_trusted_is_refused_with_the_cause(content, cause):
    with pytest.raises(SuppressionError, match=cause):
        read(content)
