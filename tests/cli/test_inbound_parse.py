"""`postroom inbound parse`, which needs no server."""

from tests.support.command_line import run_cli
from tests.support.received import dsn, letter

DEAD = {"kind": "bounce", "recipients": [{"address": "pat@example.com", "status": "5.1.1", "hard": True}]}
MBOX_LINE = b"From MAILER-DAEMON Mon Jan  4 09:00:00 2027\n"


def save(folder, contents):
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return [str(folder / name) for name in contents]


async def test_files_are_read_however_they_were_saved(tmp_path):
    mail = dsn(original="old@example.com")
    unix = mail.replace(b"\r\n", b"\n")
    saved = {"crlf": mail, "lf": unix, "cr": mail.replace(b"\n", b""), "bom": b"\xef\xbb\xbf" + mail}
    saved |= {"blank": b"\r\n" + mail, "mbox": MBOX_LINE + unix, "two": (MBOX_LINE + unix + b"\n") * 2}
    *bounces, other = save(tmp_path, saved | {"letter": letter()})
    finished = await run_cli({}, "inbound", "parse", *bounces, other, "--json")
    assert finished.status == 0
    assert finished.json == [
        *({"file": one} | DEAD for one in bounces),
        {"file": other, "kind": "mail", "recipients": []},
    ]
    assert finished.err == f"warning: {bounces[-1]} is an mbox with several mails. Only the first was read.\n"


async def test_a_bad_file_does_not_stop_the_rest(tmp_path):
    saved = {"empty": b"", "wide": dsn().decode().encode("utf-16"), "long": b"To: a\n" * 20_000, "good": dsn()}
    finished = await run_cli({}, "inbound", "parse", tmp_path / "missing", tmp_path, *save(tmp_path, saved))
    assert finished.status == 1
    causes = ["No such file", "Is a directory", "does not begin with", "UTF-16", "headers_too_large"]
    assert all(cause in line for cause, line in zip(causes, finished.err.splitlines(), strict=True))
    assert finished.out.splitlines()[1].split() == [str(tmp_path / "good"), "bounce", "pat@example.com", "5.1.1", "yes"]
