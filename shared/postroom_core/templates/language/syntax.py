"""The template language's tags.

Each tag is swapped for a mark, which Markdown and MJML pass along like a word. The result is then cut at the marks,
so no parser ever sees a value. A mark is two Unicode noncharacters around a letter and a number.
"""

import re
from dataclasses import dataclass, field
from enum import StrEnum

from postroom_core.templates.language.variables import NAME

MAX_TAGS = 5000
MAX_BLOCK_DEPTH = 10
MARK_START, MARK_END = "\ufdd0", "\ufdd1"


class Mark(StrEnum):
    VALUE = "v"
    LINK = "u"
    """A value that starts a link, and so chooses its scheme."""
    IMAGE = "g"
    URL_PART = "q"
    MAILTO_PART = "m"
    IF = "i"
    EACH = "e"
    ELSE = "l"
    END = "c"
    RESTART = "r"
    """In plain text, a numbered list begins; the number is its first."""
    COUNT = "n"
    FINISH = "f"

    def of(self, number: int | str) -> str:
        return f"{MARK_START}{self}{number}{MARK_END}"


MARK = re.compile(rf"{MARK_START}([a-z])([0-9]+){MARK_END}")
BLOCK_MARK = re.compile(rf"{MARK_START}([ielc])([0-9]+){MARK_END}")

_TAG = re.compile(r"\\\{\{|\{\{(?:([^{}\n]*+)\}\})?")
_PATH = re.compile(rf"{NAME}(?:\.{NAME}){{0,15}}")


@dataclass(frozen=True, slots=True)
class Problem:
    """Why a version cannot be activated."""

    part: str
    """subject, preheader, body, text, variables, sample, brand or approval."""
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.part}{f', line {self.line}' if self.line else ''}: {self.message}"


@dataclass(frozen=True, slots=True)
class Tag:
    """A value, or the tag that opens a block. The marks of a block all carry its opening tag's number."""

    part: str
    line: int
    path: tuple[str, ...]
    fallback: str | None = None
    block: str | None = None

    def __str__(self) -> str:
        return "{{" + (f"#{self.block} " if self.block else "") + ".".join(self.path) + "}}"


@dataclass(slots=True)
class _OpenBlock:
    number: int
    loop: int | None
    has_else: bool = False


@dataclass(slots=True)
class Tags:
    """The tags of one template, and the problems that compiling it finds."""

    found: list[Tag] = field(default_factory=list)
    problems: dict[Problem, None] = field(default_factory=dict)
    _values: dict[Tag, int] = field(default_factory=dict)

    def report(self, part: str, line: int | None, message: str) -> None:
        self.problems[Problem(part, line, message)] = None

    def blame(self, number: int | str, message: str) -> None:
        tag = self.found[int(number)]
        self.report(tag.part, tag.line, f"{tag} {message}")

    def mark(self, part: str, source: str) -> str:
        """`source` with marks for tags, line for line. Blocks come out balanced even when they were not."""
        blocks: list[_OpenBlock] = []
        pieces, position, line = [], 0, 1
        for count, match in enumerate(_TAG.finditer(source)):
            line += source.count("\n", position, match.start())
            if count == MAX_TAGS or len(blocks) > MAX_BLOCK_DEPTH:
                self.report(part, line, f"may hold {MAX_TAGS} tags, in blocks at most {MAX_BLOCK_DEPTH} deep")
                return ""
            pieces.append(source[position : match.start()])
            position = match.end()
            if match[0].startswith("\\"):
                pieces.append("{{")
            elif match[1] is None:
                self.report(part, line, r"{{ opens no tag; there is no raw output, and \{{ gives two braces")
            else:
                pieces.append(self._read(part, line, match[1].strip(), blocks))
        pieces.append(source[position:])
        for block in reversed(blocks):
            self.blame(block.number, "is never closed")
            pieces.append(self._leave_loop(block) + Mark.END.of(block.number))
        return "".join(pieces)

    def _read(self, part: str, line: int, inside: str, blocks: list[_OpenBlock]) -> str:
        word, *rest = inside.split(maxsplit=1) or [""]
        if word in ("#if", "#each"):
            if not rest or not _PATH.fullmatch(rest[0]):
                self.report(part, line, f"{word} takes one variable's name, as in {{{{{word} order.items}}}}")
                return ""
            # A loop stands inside an `if`, which holds its `else` and leaves out a list that would be empty.
            tag = Tag(part, line, tuple(rest[0].split(".")), block=word[1:])
            block = _OpenBlock(self._add(tag), self._add(tag) if word == "#each" else None)
            blocks.append(block)
            return Mark.IF.of(block.number) + ("" if block.loop is None else Mark.EACH.of(block.loop))
        if inside == "else":
            if not blocks or blocks[-1].has_else:
                self.report(part, line, "{{else}} belongs once inside {{#if}} or {{#each}}")
                return ""
            blocks[-1].has_else = True
            return self._leave_loop(blocks[-1]) + Mark.ELSE.of(blocks[-1].number)
        if inside in ("/if", "/each"):
            if not blocks:
                self.report(part, line, f"{{{{{inside}}}}} closes nothing")
                return ""
            block = blocks.pop()
            if (opener := self.found[block.number]).block != inside[1:]:
                self.report(part, line, f"{{{{{inside}}}}} does not close {opener} of line {opener.line}")
            return self._leave_loop(block) + Mark.END.of(block.number)
        name, bar, fallback = inside.partition("|")
        if not _PATH.fullmatch(name.strip()):
            self.report(part, line, f"{{{{{inside[:40]}}}}} is not a variable, #if, #each, else, /if or /each")
            return ""
        tag = Tag(part, line, tuple(name.strip().split(".")), fallback.strip() if bar else None)
        # One number for both tags of `[{{url}}]({{url}})` lets the plain text give the address once.
        if tag not in self._values:
            self._values[tag] = self._add(tag)
        return Mark.VALUE.of(self._values[tag])

    def _add(self, tag: Tag) -> int:
        self.found.append(tag)
        return len(self.found) - 1

    @staticmethod
    def _leave_loop(block: _OpenBlock) -> str:
        loop, block.loop = block.loop, None
        return "" if loop is None else Mark.END.of(loop)


def without_marks(text: str) -> str:
    """For text that is not a template, in which a mark could only be a forgery."""
    return text.replace(MARK_START, "").replace(MARK_END, "")
