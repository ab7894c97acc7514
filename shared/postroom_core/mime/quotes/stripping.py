"""Removes the quoted mail from the text of a reply. When in doubt, a line is kept.

A quote is removed only below an introduction: an attribution such as `On Monday, Pat wrote:`, or a block of headers.
If its lines begin with `>`, the other lines between and below them are answers. If not, it runs to the end of the text.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from postroom_core.mime.quotes import phrases

# A longer text is no conversation, and is kept whole.
MAX_LINES = 50_000
_MAX_INTRODUCTION_LENGTH = 400
_MAX_ATTRIBUTION_LINES = 3
_MAX_HEADER_BLOCK_LINES = 12
_MIN_WRAPPED_LENGTH = 40
# A name may hold a few, as in `Kim van der Berg`.
_MAX_LOWER_CASE_WORDS = 2
_COLONS = (":", "：")

_INVISIBLE = re.compile(r"[\u200b-\u200f\u202a-\u202e\u2066-\u2069\ufeff]")
_RULE = re.compile(r"[-_=]{3,}+")
_TIME = re.compile(r"\d:\d\d|(?<![.\d])\d\d?[.h]\d\d(?![.\d])")
_DATE = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)|\d[./-]\d\d?[./-]\d\d")
_ADDRESS = re.compile(r"[^\s@]@[\w-]++\.\w")
_ADDRESS_IN_BRACKETS = re.compile(r"<\s?[^\s<>@]++@")
_RAW_HEADER = re.compile(r"(?:received|return-path|message-id|mime-version|content-type|x-[\w-]++):", re.IGNORECASE)
# Gmail has no verb in several languages, and neither have Yandex and Mail.ru.
_ENDS_IN_ADDRESS = re.compile(r"@[\w.-]++\s?[>)]++\s?[:：]$")
# Once a person has begun to answer, `>5 days` or an mbox file's `>From` may be their own line.
_SURELY_QUOTED = re.compile(r">(?:[\s>]|$)")


class _Evidence(Enum):
    """How sure it is that a program wrote an introduction, and so what may be removed below it."""

    WEAK = auto()
    """Lines that begin with `>`, if the text ends with them."""
    FAIR = auto()
    """Lines that begin with `>`."""
    STRONG = auto()
    """Also a quote whose lines have no `>`."""


class _Introduction(NamedTuple):
    end: int
    evidence: _Evidence


def without_quote(text: str, subject: str = "", *, ends_in_quote: bool = False) -> str:
    """`ends_in_quote` says that the last quoted lines are known to be a quoted mail, even without an introduction."""
    if phrases.FORWARD_SUBJECT.match(subject) or text.count("\n") >= MAX_LINES:
        return _trimmed(text)
    lines = text.split("\n")
    kept = _Reply(lines).own_lines(ends_in_quote=ends_in_quote)
    # If nothing is left, the writer may have typed at the end of a quoted line.
    return _trimmed("\n".join(lines[at] for at in kept)) or _trimmed(text)


def _trimmed(text: str) -> str:
    """Removes the blank lines at both ends, and keeps the first line's indent."""
    return text[text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1 :].rstrip()


class _Reply:
    def __init__(self, lines: list[str]) -> None:
        # QQ Mail leaves `&nbsp;` in its text part.
        self._lines = [_INVISIBLE.sub("", line).replace("&nbsp;", " ").replace("&gt;", ">").strip() for line in lines]
        self._quoted = [line.lstrip(" \ufeff").startswith(">") for line in lines]
        self._next_filled = [len(lines)] * (len(lines) + 1)
        """For each line, the first one from there on that is not blank."""
        for at in reversed(range(len(lines))):
            self._next_filled[at] = at if self._lines[at] else self._next_filled[at + 1]

    def own_lines(self, *, ends_in_quote: bool) -> list[int]:
        everything, last_quote = list(range(len(self._lines))), self._last_quote()
        for at in everything:
            if not self._lines[at] or self._continues_quote(at):
                continue
            if phrases.FORWARDED.match(self._short(at).lstrip("> ")):
                return everything
            if (found := self._introduction(at)) is None:
                continue
            start = self._next_filled[found.end]
            if self._is_quoted(start) and (found.evidence is not _Evidence.WEAK or start >= last_quote):
                answers = self._answers(start)
                is_answered = any(self._lines[one] for one in answers)
                return everything[:at] + answers if is_answered or not self._points_below(at) else everything
            if found.evidence is _Evidence.STRONG:
                return everything if self._may_be_content(at) else everything[:at]
        return everything[:last_quote] if ends_in_quote and not self._may_be_content(last_quote) else everything

    def _is_quoted(self, at: int) -> bool:
        return at < len(self._lines) and self._quoted[at]

    def _continues_quote(self, at: int) -> bool:
        return at > 0 and self._quoted[at] and self._quoted[at - 1] and self._lines[at - 1] != ">"

    def _short(self, at: int) -> str:
        """Returns a line that is short enough to be part of an introduction, or else nothing."""
        return self._lines[at] if at < len(self._lines) and len(self._lines[at]) <= _MAX_INTRODUCTION_LENGTH else ""

    def _points_below(self, end: int) -> bool:
        return bool(phrases.ANSWERS_INSIDE.search(" ".join(self._lines[:end])))

    def _may_be_content(self, start: int) -> bool:
        """Whether the writer pasted what begins here, or answered inside it, as they must have if nothing is above."""
        written = (line for line in reversed(self._lines[:start]) if line and not phrases.APP_SIGNATURE.match(line))
        above = next(written, "")
        return not above or above.endswith(_COLONS) or self._points_below(start)

    def _introduction(self, at: int) -> _Introduction | None:
        if self._quoted[at]:
            # Apple Mail and Yahoo put the attribution inside the quote.
            found = self._attribution(at)
            return found and _Introduction(at, _Evidence.WEAK if found.evidence is _Evidence.WEAK else _Evidence.FAIR)
        line = self._short(at)
        is_titled = bool(phrases.ORIGINAL.match(line))
        if not is_titled and not _RULE.fullmatch(line):
            return self._header_block(at, is_titled=False) or self._attribution(at)
        below = self._next_filled[at + 1]
        if self._short(below) == "|":
            below = self._next_filled[below + 1]
        if is_titled and self._is_quoted(below):
            return _Introduction(below, _Evidence.FAIR)
        return self._header_block(below, is_titled=is_titled) or self._attribution(below)

    def _attribution(self, start: int) -> _Introduction | None:
        joined = ""
        for at in range(start, start + _MAX_ATTRIBUTION_LINES):
            line = self._short(at)
            if not line or self._quoted[at] != self._quoted[start]:
                return None
            joined = f"{joined} {line.removeprefix('>') if self._quoted[at] else line}".strip()
            if joined.endswith(_COLONS):
                evidence = _evidence(joined) if at == start or _is_wrapped(self._lines[start], joined) else None
                return evidence and _Introduction(at + 1, evidence)
        return None

    def _header_block(self, start: int, *, is_titled: bool) -> _Introduction | None:
        first = phrases.FIELD.match(self._short(start))
        if not first or not (is_titled or first.lastgroup == "from"):
            return None
        fields: dict[str | None, str] = {}
        end = start
        for at in range(start, min(start + _MAX_HEADER_BLOCK_LINES, len(self._lines))):
            if not self._lines[at] or self._quoted[at]:
                break
            if field := phrases.FIELD.match(self._lines[at][:_MAX_INTRODUCTION_LENGTH]):
                fields.setdefault(field.lastgroup, self._lines[at][:_MAX_INTRODUCTION_LENGTH])
                end = at + 1
        # A journey or a booking also has From, To and Date, but it has no subject.
        is_mail = {"from", "date", "subject"} <= fields.keys() and _TIME.search(fields["date"])
        if not is_mail and not (is_titled and "from" in fields and len(fields) > 1):
            return None
        # No mail program quotes these headers, so somebody has pasted a mail's source.
        nearby = self._lines[max(start - _MAX_HEADER_BLOCK_LINES, 0) : start + _MAX_HEADER_BLOCK_LINES]
        return _Introduction(end, _Evidence.WEAK if any(map(_RAW_HEADER.match, nearby)) else _Evidence.STRONG)

    def _answers(self, start: int) -> list[int]:
        """Returns the lines between and below the quoted ones."""
        kept: list[int] = []
        in_quote = True
        for at in range(start, len(self._lines)):
            line = self._lines[at]
            if self._quoted[at] and (in_quote or _SURELY_QUOTED.match(line)):
                in_quote = True
            elif line and phrases.FORWARDED.match(self._short(at)):
                return kept + list(range(at, len(self._lines)))
            elif line:
                in_quote = False
                kept.append(at)
            elif not in_quote or (kept and self._lines[kept[-1]]):
                kept.append(at)
        return kept

    def _last_quote(self) -> int:
        """Returns where the quoted and blank lines at the end begin."""
        start = len(self._lines)
        while start and (self._quoted[start - 1] or not self._lines[start - 1]):
            start -= 1
        return start


def _evidence(attribution: str) -> _Evidence | None:
    has_verb, has_address = phrases.WROTE.search(attribution), _ADDRESS.search(attribution)
    if _DATE.search(attribution) and _TIME.search(attribution) and (has_verb or _ENDS_IN_ADDRESS.search(attribution)):
        return _Evidence.STRONG if has_address and _names_only_a_sender(attribution) else _Evidence.FAIR
    if has_verb and has_address:
        return (
            _Evidence.FAIR if _DATE.search(attribution) or _ADDRESS_IN_BRACKETS.search(attribution) else _Evidence.WEAK
        )
    return _Evidence.WEAK if has_verb and phrases.ON_A_DAY.match(attribution) else None


def _is_wrapped(first_line: str, joined: str) -> bool:
    """Tells an attribution of several lines from the writer's last line above an attribution."""
    dates, times = _DATE.findall(first_line), _TIME.findall(first_line)
    is_full = len(first_line) >= _MIN_WRAPPED_LENGTH or first_line.endswith("<")
    has_them_all = bool(dates) and dates == _DATE.findall(joined) and times == _TIME.findall(joined)
    return is_full and has_them_all and not first_line.endswith((".", "!", "?")) and _names_only_a_sender(joined)


def _names_only_a_sender(attribution: str) -> bool:
    """Whether a name follows the date, rather than a sentence."""
    end = max(found.end() for pattern in (_DATE, _TIME) for found in pattern.finditer(attribution))
    words = phrases.WROTE.sub("", attribution[end:]).split()
    return sum(word.isalpha() and word.islower() for word in words) <= _MAX_LOWER_CASE_WORDS
