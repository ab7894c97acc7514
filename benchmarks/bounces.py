"""Compares what Postroom reads from labelled mails with their labels.

    python -m benchmarks.bounces FOLDER [--show] [--third held-out|other]

FOLDER holds `mail/*.eml` and `expected.json`, which gives for each file name
`{"kind": "bounce", "recipients": [{"address": ..., "reason": ..., "hard": true}]}`. Its kind `bounce` includes delay
warnings.
"""

import argparse
import hashlib
import json
from collections import defaultdict
from pathlib import Path

from postroom.addresses import address_key
from postroom_core.mime.reports.reader import read_report

KIND = "Mails of the right kind"
RECIPIENTS = "Bounces with exactly the right recipients"
CAUGHT = "Dead addresses that are called dead"
WRONG = "Other addresses that are called dead"


def is_held_out(name):
    return hashlib.sha256(name.encode()).digest()[0] % 3 == 0


def compare(report, expected):
    """Yields each measure that applies to the mail, and whether the mail counts towards it."""
    yield KIND, report.kind.replace("delay", "bounce") == expected["kind"]
    labels = {address_key(one["address"]): one["hard"] for one in expected["recipients"]}
    dead = {address_key(one.final_address) for one in report.recipients if one.hard}
    if expected["kind"] == "bounce":
        yield RECIPIENTS, {address_key(one.final_address) for one in report.recipients} == labels.keys()
    # An address that has no label should not have been named at all.
    for address in labels.keys() | dead:
        yield CAUGHT if labels.get(address) else WRONG, address in dead


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--show", action="store_true", help="print each mail on which the two disagree")
    parser.add_argument("--third", choices=["held-out", "other"], help="only a third, by its names' hash, or the rest")
    arguments = parser.parse_args()
    results = defaultdict(list)
    for name, expected in json.loads((arguments.folder / "expected.json").read_text()).items():
        if arguments.third and is_held_out(name) != (arguments.third == "held-out"):
            continue
        report = read_report((arguments.folder / "mail" / name).read_bytes())
        for measure, counts in compare(report, expected):
            results[measure].append(counts)
            if arguments.show and counts == (measure == WRONG):
                labels = [(one["address"], one["reason"]) for one in expected["recipients"]]
                found = [(one.final_address, one.reply[:400]) for one in report.recipients]
                print(f"{name}: {measure}\n  labelled {expected['kind']} {labels}\n  read as {report.kind} {found}")
    for measure in (KIND, RECIPIENTS, CAUGHT, WRONG):
        count, total = sum(results[measure]), len(results[measure])
        print(f"| {measure} | {count} of {total} ({count / max(total, 1):.1%}) |")


if __name__ == "__main__":
    main()
