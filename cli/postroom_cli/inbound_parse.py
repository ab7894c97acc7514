"""`postroom inbound parse`. It is outside `commands`, where every module is a subcommand of `postroom` itself."""

import codecs
import re
from pathlib import Path
from typing import Annotated, TypedDict

import typer

from postroom.errors import PostroomError
from postroom.results import Refusal
from postroom_cli.options import AsJson
from postroom_cli.output import complain, print_json, print_table, reasons_text
from postroom_core.inbound.arrivals import MAX_MAIL_BYTES
from postroom_core.mime.raw import RawMime
from postroom_core.mime.reports.reader import read_report

_NEXT_MAIL = re.compile(rb"\n\r?\nFrom \S++ [^\n]{0,80}\d:\d\d[^\n]{0,40}\n(?=[!-9;-~]{1,80}:)")


class _Recipient(TypedDict):
    address: str
    status: str
    hard: bool


class _Parsed(TypedDict):
    file: str
    kind: str
    recipients: list[_Recipient]


def parse(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="A mail as it arrived, such as an .eml file.")],
    as_json: AsJson = False,
) -> None:
    """Show what Postroom reads from saved bounces and other mail. Needs no server or settings."""
    results = []
    for file in files:
        try:
            results.append(_parse(file))
        except PostroomError as error:
            complain(f"postroom: {file}: {error}")
    if as_json:
        print_json(results)
    elif results:
        print_table(["file", "kind", "address", "status", "hard"], [row for one in results for row in _rows(one)])
    if len(results) < len(files):
        raise typer.Exit(1)


def _rows(parsed: _Parsed) -> list[tuple[object, ...]]:
    mail = (parsed["file"], parsed["kind"])
    return [(*mail, *one.values()) for one in parsed["recipients"]] or [(*mail, None, None, None)]


def _parse(file: str) -> _Parsed:
    try:
        raw = _read(file)
        if not RawMime.split(raw).headers:
            raise PostroomError("it does not begin with a mail's headers. Save it as .eml, not as .msg or in UTF-16.")
        report = read_report(raw)
    except Refusal as refusal:
        raise PostroomError(reasons_text(refusal.reasons)) from None
    recipients = [_Recipient(address=one.final_address, status=one.status, hard=one.hard) for one in report.recipients]
    # JSON cannot hold a file name's bytes that are not UTF-8.
    return _Parsed(file=file.encode(errors="replace").decode(), kind=report.kind.value, recipients=recipients)


def _read(file: str) -> bytes:
    try:
        with Path(file).open("rb") as stream:
            raw = stream.read(MAX_MAIL_BYTES + 1)
    except OSError as error:
        raise PostroomError(f"it cannot be read: {error.strerror}") from None
    if len(raw) > MAX_MAIL_BYTES:
        raise PostroomError(f"a mail may hold at most {MAX_MAIL_BYTES:,} bytes")
    raw = raw.removeprefix(codecs.BOM_UTF8).lstrip()
    if b"\n" not in raw:
        raw = raw.replace(b"\r", b"\n")
    if raw.startswith(b"From ") and (second := _NEXT_MAIL.search(raw)):
        complain(f"warning: {file} is an mbox with several mails. Only the first was read.")
        return raw[: second.start() + 1]
    return raw
