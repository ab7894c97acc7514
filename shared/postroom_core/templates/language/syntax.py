"""Parses a template's tags, and replaces each with a placeholder.

Markdown and MJML treat a placeholder as an ordinary word. Their output is later split at the placeholders, so no
parser ever sees a value. A placeholder is a letter and a tag's number between two Unicode noncharacters.

The grammar is written by hand because a template library inserts values before Markdown or MJML is parsed, which lets
a value add a link or a table cell. It also could not check each name and its escaping before a version is activated.
"""

import re
from dataclasses import dataclass, field
from enum import StrEnum

from postroom_core.templates.language.variables import NAME_PATTERN

MAX_TAGS = 5000
MAX_BLOCK_DEPTH = 10
PLACEHOLDER_START, PLACEHOLDER_END = "\ufdd0", "\ufdd1"


class Placeholder(StrEnum):
    """The letter of a placeholder. For a value, it says how the value is checked and escaped."""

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
    LIST_START = "r"
    """Starts a numbered list in the plain text. Its number is that of the first item, not that of a tag."""
    LIST_NUMBER = "n"
    LIST_END = "f"

    def of(self, number: int | str) -> str:
        return f"{PLACEHOLDER_START}{self}{number}{PLACEHOLDER_END}"


# In both patterns, group 1 is the letter and group 2 is the number.
PLACEHOLDER = re.compile(rf"{PLACEHOLDER_START}([a-z])([0-9]+){PLACEHOLDER_END}")
BLOCK_PLACEHOLDER = re.compile(rf"{PLACEHOLDER_START}([ielc])([0-9]+){PLACEHOLDER_END}")

_TAG = re.compile(r"\\\{\{|\{\{(?:([^{}\n]*+)\}\})?")
_PATH = re.compile(rf"{NAME_PATTERN}(?:\.{NAME_PATTERN}){{0,15}}")


@dataclass(frozen=True, slots=True)
class Problem:
    """A reason why a version cannot be activated."""

    part: str
    """One of subject, preheader, body, text, variables, sample, brand and approval."""
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.part}{f', line {self.line}' if self.line else ''}: {self.message}"


@dataclass(frozen=True, slots=True)
class Tag:
    """A tag that inserts a value or opens a block. A block's `else` and end have its opening tag's number."""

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
    """An `#each` is a loop inside an `#if`. This is the loop's own number, until the loop has ended."""
    has_else: bool = False

    def end_loop(self) -> str:
        loop, self.loop = self.loop, None
        return "" if loop is None else Placeholder.END.of(loop)


@dataclass(slots=True)
class Tags:
    """Collects the tags of one template, and the problems that are found while it is compiled."""

    by_number: list[Tag] = field(default_factory=list)
    problems: dict[Problem, None] = field(default_factory=dict)
    _value_numbers: dict[Tag, int] = field(default_factory=dict)

    def report(self, part: str, line: int | None, message: str) -> None:
        self.problems[Problem(part, line, message)] = None

    def report_tag(self, number: int | str, message: str) -> None:
        tag = self.by_number[int(number)]
        self.report(tag.part, tag.line, f"{tag} {message}")

    def replace(self, part: str, source: str) -> str:
        """Replaces the tags with placeholders. Line numbers are kept, and unclosed blocks are reported and closed."""
        blocks: list[_OpenBlock] = []
        output, position, line = [], 0, 1
        for count, match in enumerate(_TAG.finditer(source)):
            line += source.count("\n", position, match.start())
            if count == MAX_TAGS or len(blocks) > MAX_BLOCK_DEPTH:
                self.report(part, line, f"may hold {MAX_TAGS} tags, in blocks at most {MAX_BLOCK_DEPTH} deep")
                return ""
            output.append(source[position : match.start()])
            position = match.end()
            if match[0].startswith("\\"):
                output.append("{{")
            elif match[1] is None:
                self.report(part, line, r"{{ opens no tag; there is no raw output, and \{{ gives two braces")
            else:
                output.append(self._parse_tag(part, line, match[1].strip(), blocks))
        output.append(source[position:])
        for block in reversed(blocks):
            self.report_tag(block.number, "is never closed")
            output.append(block.end_loop() + Placeholder.END.of(block.number))
        return "".join(output)

    def _parse_tag(self, part: str, line: int, inside: str, blocks: list[_OpenBlock]) -> str:
        word, *rest = inside.split(maxsplit=1) or [""]
        if word in ("#if", "#each"):
            if not rest or not _PATH.fullmatch(rest[0]):
                self.report(part, line, f"{word} takes one variable's name, as in {{{{{word} order.items}}}}")
                return ""
            # A loop is wrapped in an `if`, which takes the loop's `else` and leaves out a list that has no items.
            tag = Tag(part, line, tuple(rest[0].split(".")), block=word[1:])
            block = _OpenBlock(self._add(tag), self._add(tag) if word == "#each" else None)
            blocks.append(block)
            return Placeholder.IF.of(block.number) + ("" if block.loop is None else Placeholder.EACH.of(block.loop))
        if inside == "else":
            if not blocks or blocks[-1].has_else:
                self.report(part, line, "{{else}} belongs once inside {{#if}} or {{#each}}")
                return ""
            blocks[-1].has_else = True
            return blocks[-1].end_loop() + Placeholder.ELSE.of(blocks[-1].number)
        if inside in ("/if", "/each"):
            if not blocks:
                self.report(part, line, f"{{{{{inside}}}}} closes nothing")
                return ""
            block = blocks.pop()
            if (opener := self.by_number[block.number]).block != inside[1:]:
                self.report(part, line, f"{{{{{inside}}}}} does not close {opener} of line {opener.line}")
            return block.end_loop() + Placeholder.END.of(block.number)
        name, bar, fallback = inside.partition("|")
        if not _PATH.fullmatch(name.strip()):
            self.report(part, line, f"{{{{{inside[:40]}}}}} is not a variable, #if, #each, else, /if or /each")
            return ""
        tag = Tag(part, line, tuple(name.strip().split(".")), fallback.strip() if bar else None)
        # Both tags in `[{{url}}]({{url}})` get the same number, so that the plain text shows the address only once.
        if tag not in self._value_numbers:
            self._value_numbers[tag] = self._add(tag)
        return Placeholder.VALUE.of(self._value_numbers[tag])

    def _add(self, tag: Tag) -> int:
        self.by_number.append(tag)
        return len(self.by_number) - 1


def without_placeholders(text: str) -> str:
    """Cleans text that is not a template, so that a producer cannot forge a placeholder in it."""
    return text.replace(PLACEHOLDER_START, "").replace(PLACEHOLDER_END, "")
