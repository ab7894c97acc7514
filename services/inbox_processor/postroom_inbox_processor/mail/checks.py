"""Reads what the receiving server found out about a mail: who sent it (RFC 8601), and whether it is spam.

A sender can write any of these headers. That gains nothing if it reports a failure, so every failure counts. A pass
counts only in the topmost header of the server that the operator has named.
"""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from postroom_core.inbound.arrivals import Checks
from postroom_core.mime.raw import RawMime

_FAILURES = ("fail", "softfail")
_TOKEN = re.compile(r'\\.|[^\\"();]++|.', re.DOTALL)
_PAIR = re.compile(r"(?<![^\s;])([\w.-]++)(?:/\d++)?\s*+=\s*+(\S*+)")
_DOMAIN_PROPERTIES = {"dmarc": ("header.from",), "dkim": ("header.d", "header.i"), "spf": ("smtp.mailfrom",)}
_SPAM_MARKS = {
    "x-spam": rb"yes|true",
    "x-spam-flag": rb"yes|true",
    "x-spam-status": rb"yes",
    "x-virus-status": rb"infected",
    "x-mailgun-sflag": rb"yes",
    "x-ses-spam-verdict": rb"fail",
    "x-ses-virus-verdict": rb"fail",
    # Exchange files mail as junk from level 5.
    "x-ms-exchange-organization-scl": rb"[5-9]",
}


class SenderCheck(Enum):
    VERIFIED = auto()
    UNCHECKED = auto()
    FAILED = auto()


class _Result(NamedTuple):
    method: str
    verdict: str
    domain: str | None = None


def check_sender(mime: RawMime, domain: str, authserv_id: str | None, checks: Checks) -> SenderCheck:
    """`domain` is that of the mail's From."""
    headers = [_clauses(value.decode("latin-1").lower()) for value in mime.values("authentication-results")]
    by_vendor = [_Result(method, (getattr(checks, method) or "").lower()) for method in _DOMAIN_PROPERTIES]
    by_server = next((_results(one) for one in headers if one[0].split()[:1] == [authserv_id]), ())
    trusted = {_judge(by_vendor, domain), _judge(by_server, domain)}
    if SenderCheck.FAILED in trusted:
        return SenderCheck.FAILED
    if SenderCheck.VERIFIED in trusted:
        return SenderCheck.VERIFIED
    # Each header is judged alone, so that a forged pass cannot excuse a real failure.
    failed = any(_judge(_results(one), domain) is SenderCheck.FAILED for one in headers)
    return SenderCheck.FAILED if failed else SenderCheck.UNCHECKED


def is_spam(mime: RawMime, checks: Checks) -> bool:
    marks = (re.match(mark, value, re.IGNORECASE) for key, mark in _SPAM_MARKS.items() for value in mime.values(key))
    return checks.spam or any(marks)


def _judge(results: Iterable[_Result], sender_domain: str) -> SenderCheck:
    passed, failed, own_passed = set(), set(), False
    for method, verdict, domain in results:
        is_aligned = f".{sender_domain}".endswith(f".{domain}") if domain else method == "dmarc"
        if verdict == "pass":
            own_passed |= is_aligned
            if is_aligned or not domain:
                passed.add(method)
        # A broken signature of another domain, such as a mailing list's, says nothing about the sender.
        elif verdict in _FAILURES and (method != "dkim" or is_aligned or not domain):
            failed.add(method)
    if "dmarc" in failed:
        return SenderCheck.FAILED
    if own_passed:
        return SenderCheck.VERIFIED
    # Forwarding breaks SPF and leaves DKIM intact, while a footer does the opposite.
    return SenderCheck.FAILED if failed and not passed else SenderCheck.UNCHECKED


def _results(clauses: Iterable[str]) -> Iterator[_Result]:
    """The first clause is read as well, because Microsoft 365 leaves out the server's name."""
    for clause in clauses:
        pairs = _PAIR.findall(clause)
        if pairs and pairs[0][0] in _DOMAIN_PROPERTIES:
            (method, verdict), properties = pairs[0], dict(reversed(pairs[1:]))
            named = next((properties[name] for name in _DOMAIN_PROPERTIES[method] if name in properties), None)
            yield _Result(method, verdict, named and named.rpartition("@")[2])


def _clauses(header: str) -> list[str]:
    """Drops comments and defuses quoted text, in both of which the server repeats words that the sender chose."""
    clauses: list[list[str]] = [[]]
    depth, quoted = 0, False
    for token in _TOKEN.findall(header):
        if token == '"' and not depth:
            quoted = not quoted
        elif quoted:
            clauses[-1].append(re.sub(r"[\s=]", "_", token))
        elif token in "()":
            depth = max(0, depth + (1 if token == "(" else -1))
            clauses[-1].append(" ")
        elif token == ";" and not depth:
            clauses.append([])
        elif not depth:
            clauses[-1].append(token)
    return ["".join(clause) for clause in clauses]
