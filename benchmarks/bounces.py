"""Counts the classifier's wrong and missed suppressions on labelled bounce mails.

    python -m benchmarks.bounces FOLDER [--show]

FOLDER holds `mail/*.eml` and `expected.json`, which gives for each file name
`{"kind": "bounce", "recipients": [{"address": ..., "reason": ..., "hard": true}]}`.
"""

import argparse
import email
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from email.message import Message
from pathlib import Path

from postroom_core.mime.bounces import BounceDiagnosis, classify_bounce

_RETURNED_MAIL = re.compile(r"^\W*(?:Received|Return-Path|DKIM-Signature|Message-ID):", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class Sample:
    name: str
    form: str
    status: str
    text: str
    reason: str
    hard: bool


def _own_parts(part: Message) -> Iterator[Message]:
    """Not those of the mail that was returned."""
    if part.get_content_maintype() == "multipart" and part.is_multipart():
        for inner in part.get_payload():
            yield from _own_parts(inner)
    else:
        yield part


def _status_fields(mail: Message, address: str) -> tuple[str, str] | None:
    """The Status and Diagnostic-Code of RFC 3464, which are what a provider passes on in its events."""
    reports = [part for part in _own_parts(mail) if part.get_content_type() == "message/delivery-status"]
    blocks = [block for report in reports for block in report.get_payload() if block["Status"]]
    named = [one for one in blocks if address in f"{one['Final-Recipient']} {one['Original-Recipient']}".lower()]
    block = next(iter(named or blocks), None)
    return (str(block["Status"]), str(block["Diagnostic-Code"] or "")) if block else None


def _notice(mail: Message) -> str:
    """The first text, up to the headers of the returned mail."""
    texts = (part for part in _own_parts(mail) if part.get_content_maintype() in ("text", "multipart"))
    body = next((part.get_payload(decode=True) for part in texts), b"")
    return _RETURNED_MAIL.split(body.decode(errors="replace"))[0]


def read_samples(folder: Path) -> Iterator[Sample]:
    """One for each recipient of each bounce."""
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        mail = email.message_from_bytes((folder / "mail" / name).read_bytes())
        for recipient in expected["recipients"] if expected["kind"] == "bounce" else ():
            fields = _status_fields(mail, recipient["address"].lower())
            status, text = fields or ("", _notice(mail))
            form = "status fields" if fields else "free text"
            yield Sample(name, form, status, text, recipient["reason"], recipient["hard"])


def _result(sample: Sample, diagnosis: BounceDiagnosis) -> str:
    if diagnosis.dead:
        return "found" if sample.hard else "wrong"
    return "missed" if sample.hard else "spared"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--show", action="store_true", help="print each sample on which the two disagree")
    arguments = parser.parse_args()
    counts: dict[str, Counter[str]] = {}
    for sample in read_samples(arguments.folder):
        diagnosis = classify_bounce(sample.status, sample.text)
        result = _result(sample, diagnosis)
        for form in (sample.form, "all"):
            counts.setdefault(form, Counter())[result] += 1
        if arguments.show and result in ("wrong", "missed"):
            text = " ".join(sample.text.split())[:600]
            print(f"{result}: {sample.name}, labelled {sample.reason}, {diagnosis}: [{sample.status}] {text}\n")
    print("| Form | Wrongly suppressed, of the soft | Missed, of the hard |\n|---|---|---|")
    for form, count in sorted(counts.items(), reverse=True):
        soft, hard = count["wrong"] + count["spared"], count["missed"] + count["found"]
        print(f"| {form} | {count['wrong']} of {soft} | {count['missed']} of {hard} |")


if __name__ == "__main__":
    main()
