"""Fuzzes the readers of received mail, guided by coverage. A crash or a slow input is a finding.

    pip install atheris
    python -m benchmarks.fuzz_mail TARGET [FOLDER...] [-max_total_time=180]

Each FOLDER holds mails to start from, and is not changed. Options that begin with a dash go to libFuzzer, which writes
each finding to the current folder.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["postroom_core.mime", "postroom.addresses", "postroom_webhooks"]):
    from benchmarks import fuzz_posts
    from postroom.addresses import parse_mailbox
    from postroom.results import Refusal
    from postroom_core.mime.reports.reader import read_report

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


# Each target, and the mails that it starts from.
TARGETS = {
    "post": (fuzz_posts.post, fuzz_posts.seeds()),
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
