"""Fuzzes the readers of received mail, guided by coverage. A crash or a slow input is a finding.

    pip install atheris
    python -m benchmarks.fuzz_mail TARGET [FOLDER...] [-max_total_time=180]

Each FOLDER holds mails to start from, and is not changed. Options that begin with a dash go to libFuzzer, which writes
each finding to the current folder.
"""

import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["postroom_core.mime", "postroom.addresses", "postroom_webhooks"]):
    from benchmarks import fuzz_posts
    from postroom.addresses import parse_mailbox
    from postroom.results import Refusal
    from postroom_core.mime.heading import HEADING_JSON, read_heading
    from postroom_core.mime.raw import RawMime
    from postroom_core.mime.received import read_body, read_file
    from postroom_core.mime.reports.reader import read_report

from tests.shared.mime.replies import ALL_OWN, QUOTING
from tests.support.hostile_html import assert_harmless, hostile_html
from tests.support.received import dsn, letter

DEFAULTS = ["-max_total_time=180", "-timeout=5", "-max_len=16384", "-print_final_stats=1"]


def report(raw):
    with suppress(Refusal):
        found = read_report(raw)
        texts = [found.reply, *found.quoted_tokens]
        for one in found.recipients:
            assert parse_mailbox(one.address).address == one.address
            texts += [one.status, one.reply, one.forwarded_to or "", str(one.hard)]
        # PostgreSQL stores neither a zero byte nor half of a surrogate pair.
        assert b"\0" not in "".join(texts).encode()


def body(raw):
    with suppress(Refusal):
        found = read_body(raw)
        assert b"\0" not in "".join([found.text, found.html or "", *found.problems]).encode()
        assert_harmless(found.html or "")
        lines = (line.rstrip() for line in found.text.split("\n"))
        assert all(line.rstrip() in lines for line in found.reply_text.split("\n") if line)
        for listed in found.files[:3]:
            file = read_file(raw, listed.position)
            assert (file.filename, len(file.content)) == (listed.filename, listed.size)
            assert re.fullmatch(r"[^./\\][^/\\]*", file.filename) and len(file.filename.encode()) <= 255
            assert f"{file.filename}{file.content_type}{file.content_id}".isprintable()
        assert read_file(raw, len(found.files)) is None


def heading(raw):
    with suppress(Refusal):
        found = read_heading(RawMime.split(raw))
        stored = HEADING_JSON.dump_json(found)
        assert HEADING_JSON.validate_json(stored) == found and "\0" not in found.subject


BODIES = [
    letter("Grüße", html='<img src="cid:a">', files=[("é.pdf", b"%PDF")]),
    *(b"\n" + text.encode() for text in [*ALL_OWN.values(), *(text for text, _ in QUOTING.values())]),
    *(b"Content-Type: text/html\n\n" + html.encode() for html in hostile_html("http://127.0.0.1/")),
]
HEADERS = {"Date": "5 Jan 2026 10:02 +0100", "References": "<a@b> <c@d>", "Cc": '"Kim, é" <k@example.com>, g: a@b.c;'}

# Each target, and the mails that it starts from.
TARGETS = {
    "post": (fuzz_posts.post, fuzz_posts.seeds()),
    "body": (body, BODIES),
    "heading": (heading, [letter(Subject="Grüße", **HEADERS)]),
    "report": (report, [dsn(token="a" * 32, original="kim@example.com"), letter(html="<p>Hi</p>")]),
}


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nTARGET is one of: {', '.join(TARGETS)}")
    target, seeds = TARGETS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], *DEFAULTS, corpus, *sys.argv[2:]], target)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
