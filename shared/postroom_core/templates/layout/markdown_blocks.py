"""Lets `#if` and `#each` hold whole paragraphs, list items and table rows.

Such a block's marks are taken out before the Markdown is parsed, and put back between the parser's tokens.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass

from markdown_it.token import Token

from postroom_core.templates.language.places import SPLIT_BLOCK
from postroom_core.templates.language.syntax import BLOCK_MARK, Mark, Tags

_STARTS_AN_ELEMENT = re.compile(r"\s*(?:[-*+>]\s|#{1,6}\s|[0-9]{1,9}[.)]\s|\|)")
_EMPTY_LINE = re.compile(r"\n[ \t]*\n")
_HEADER_RULE = re.compile(r"[ \t|:]*-[ \t|:-]*")
_ROWS = ("bullet_list_open", "ordered_list_open", "tbody_open")
_CONTAINERS = (*_ROWS, "list_item_open", "blockquote_open")


@dataclass(frozen=True, slots=True)
class Boundary:
    """A mark that stood before this line."""

    line: int
    letter: str
    number: str


def _outer_blocks(source: str) -> set[str]:
    """The blocks that hold elements, as opposed to words within one."""
    at_edge, alone, inside_line = set[str](), set[str](), set[str]()
    for line in source.split("\n"):
        parts = BLOCK_MARK.split(line)
        worded = [index for index in range(0, len(parts), 3) if parts[index].strip()]
        for index in range(2, len(parts), 3):
            if not worded:
                alone.add(parts[index])
            (inside_line if worded and worded[0] < index < worded[-1] else at_edge).add(parts[index])
    outer: set[str] = set()
    opened: list[re.Match[str]] = []
    for mark in BLOCK_MARK.finditer(source):
        if mark[1] in (Mark.IF, Mark.EACH):
            opened.append(mark)
        elif mark[1] == Mark.END:
            opener = opened.pop()
            content = BLOCK_MARK.sub("", source[opener.end() : mark.start()])
            is_paragraph = (
                opener[1] == Mark.IF
                and (opener.start() == 0 or source.endswith("\n\n", 0, opener.start()))
                and source[mark.end() : mark.end() + 2] in ("", "\n", "\n\n")
            )
            holds_elements = _STARTS_AN_ELEMENT.match(content) or _EMPTY_LINE.search(content)
            if mark[2] in alone or holds_elements or is_paragraph:
                outer.add(mark[2])
    return outer - inside_line


def lift_blocks(source: str) -> tuple[str, list[Boundary]]:
    """A lifted mark leaves an empty line, which ends a paragraph; between two rows of a table it leaves none."""
    outer = _outer_blocks(source)
    rows: list[tuple[list[re.Match[str]], str]] = []
    waiting: list[re.Match[str]] = []
    for line in source.split("\n"):
        marks = [mark for mark in BLOCK_MARK.finditer(line) if mark[2] in outer]
        rest = BLOCK_MARK.sub(lambda mark: "" if mark[2] in outer else mark[0], line)
        if marks and not rest.strip():
            waiting += marks
            continue
        first_word = len(blanked := BLOCK_MARK.sub(lambda mark: " " * len(mark[0]), line)) - len(blanked.lstrip())
        rows.append((waiting + [mark for mark in marks if mark.start() < first_word], rest))
        waiting = [mark for mark in marks if mark.start() >= first_word]
    rows += [(waiting, ""), ([], "")]

    lines: list[str] = []
    boundaries = []
    in_table = False
    for index, (marks, line) in enumerate(rows):
        if marks and not (in_table and "|" in line and not _is_header_rule(rows[index + 1][1])):
            lines.append("")
            in_table = False
        boundaries += [Boundary(len(lines), mark[1], mark[2]) for mark in marks]
        lines.append(line)
        in_table = _is_header_rule(line) or (in_table and bool(line.strip()))
    return "\n".join(lines), boundaries


def _is_header_rule(line: str) -> bool:
    return "|" in line and _HEADER_RULE.fullmatch(line) is not None


def place_blocks(tokens: list[Token], boundaries: list[Boundary], tags: Tags) -> dict[int, str]:
    """The marks that go before each token. All of a block's marks get the same parent element."""
    parents, stack = [], [-1]
    for index, token in enumerate(tokens):
        parents.append(stack[-1])
        if token.nesting == 1:
            stack.append(index)
        elif token.nesting == -1:
            stack.pop()
    parents.append(-1)
    starts = [(token.map[0], index) for index, token in enumerate(tokens) if token.map]

    def spots(line: int) -> dict[int, int]:
        """By parent, the positions between the last content before `line` and the first from it on."""
        following = bisect_left(starts, (line, 0))
        first = last = starts[following][1] if following < len(starts) else len(tokens)
        while first and tokens[first - 1].nesting == -1:
            first -= 1
        while last < len(tokens) and tokens[last].nesting == 1:
            last += 1
        if first and (before := tokens[first - 1]).type == "fence" and before.map and before.map[1] >= line:
            return {}
        found = {parents[position]: position for position in range(first, last + 1)}
        return {parent: at for parent, at in found.items() if parent < 0 or tokens[parent].type in _CONTAINERS}

    by_block = defaultdict(list)
    for boundary in boundaries:
        by_block[boundary.number].append(spots(boundary.line))

    placed: dict[int, str] = defaultdict(str)
    positions: dict[str, list[int]] = {}
    enclosing: list[str] = []
    reached = 0
    for boundary in boundaries:
        if boundary.letter in (Mark.IF, Mark.EACH):
            choices = by_block[boundary.number]
            limit = positions[enclosing[-1]][0] if enclosing else len(tokens)
            fitting = [
                parent
                for parent in sorted(choices[0])
                if all(reached <= choice.get(parent, -1) <= limit for choice in choices)
            ]
            if not fitting:
                tags.blame(boundary.number, SPLIT_BLOCK)
                return {}
            # A loop repeats the items of one list; a condition takes the list away with them.
            rows = [parent for parent in fitting if parent >= 0 and tokens[parent].type in _ROWS]
            parent = rows[0] if rows and boundary.letter == Mark.EACH else fitting[0]
            positions[boundary.number] = [choice[parent] for choice in choices]
            enclosing.append(boundary.number)
        elif boundary.letter == Mark.END:
            enclosing.pop()
        reached = positions[boundary.number].pop(0)
        placed[reached] += Mark(boundary.letter).of(boundary.number)
    return placed
