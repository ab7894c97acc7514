"""A compiled part of a template: fixed text, with steps that put values between."""

from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from html import escape
from typing import Any
from urllib.parse import quote

from postroom_core.templates.language.scopes import Reference, Scope, UnknownNameError, resolve
from postroom_core.templates.language.syntax import MARK, Mark, Tags
from postroom_core.templates.language.urls import LINK_RULE, is_image, is_link
from postroom_core.templates.language.values import Faults, plain_number
from postroom_core.templates.language.variables import Type

MAX_OUTPUT_LENGTH = 2_000_000
# Steps count as output, so that loops which write nothing are limited too.
_STEP_COST = 16
_TOO_LONG = f"would make a mail of more than {MAX_OUTPUT_LENGTH} characters, or loop for as long"


class TooLargeError(Exception):
    """The output, or the work of making it, is over a limit. The message follows the name of the part at fault."""

    def __init__(self, message: str = _TOO_LONG) -> None:
        super().__init__(message)


@dataclass(slots=True)
class _Run:
    values: list[Any]
    faults: Faults
    room: int
    out: list[str] = field(default_factory=list)
    counters: list[int] = field(default_factory=list)

    def spend(self, cost: int) -> None:
        self.room -= cost
        if self.room < 0:
            raise TooLargeError


_Step = Callable[[_Run], None]


@dataclass(slots=True)
class Program:
    _steps: list[str | _Step] = field(default_factory=list)
    _cost: int = _STEP_COST

    def add(self, step: str | _Step) -> None:
        if step:
            self._steps.append(step)
            self._cost += len(step) if isinstance(step, str) else _STEP_COST

    def __call__(self, run: _Run) -> None:
        run.spend(self._cost)
        for step in self._steps:
            if isinstance(step, str):
                run.out.append(step)
            else:
                step(run)

    def expand(self, values: dict[str, Any], faults: Faults, room: int) -> str:
        run = _Run([values], faults, room)
        self(run)
        return "".join(run.out)


@dataclass(frozen=True, slots=True)
class _Put:
    reference: Reference
    fallback: str | None
    place: str
    as_html: bool

    def __call__(self, run: _Run) -> None:
        value = self.reference.find(run.values)
        if self.fallback is not None and (value is None or value == ""):
            value = self.fallback
        if not isinstance(value, str) and (value := self._as_text(value, run.faults)) is None:
            return
        if self.place == Mark.VALUE:
            pass
        elif self.place in (Mark.URL_PART, Mark.MAILTO_PART):
            value = quote(value, safe="@+" if self.place == Mark.MAILTO_PART else "")
        elif not (is_link(value) if self.place == Mark.LINK else is_image(value)):
            run.faults.add("invalid_variable", self.reference.field, LINK_RULE)
            return
        if self.as_html:
            value = escape(value)
        run.spend(len(value))
        run.out.append(value)

    def _as_text(self, value: object, faults: Faults) -> str | None:
        """Declared values are text already; these are missing, or are fields that nothing declares."""
        if value is None:
            if self.reference.shape is None or self.place in (Mark.LINK, Mark.IMAGE):
                faults.add("missing_variable", self.reference.field, "is used by the template, and was not given")
            return None
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, int | Decimal) and (text := plain_number(value)):
            return text
        faults.add("invalid_variable", self.reference.field, "must be a string, a number or a boolean")
        return None


@dataclass(frozen=True, slots=True)
class _Block:
    reference: Reference
    repeats: bool
    body: Program = field(default_factory=Program)
    otherwise: Program = field(default_factory=Program)

    def __call__(self, run: _Run) -> None:
        value = self.reference.find(run.values)
        if not self.repeats:
            (self.body if value else self.otherwise)(run)
        elif isinstance(value, list):
            run.values.append(None)
            for run.values[-1] in value:
                self.body(run)
            run.values.pop()
        else:
            run.faults.add("invalid_variable", self.reference.field, "must be a list")


@dataclass(frozen=True, slots=True)
class _Numbering:
    """A loop decides how many items a list has, so plain text can number them only as they come."""

    letter: str
    first: int

    def __call__(self, run: _Run) -> None:
        if self.letter == Mark.RESTART:
            run.counters.append(self.first)
        elif run.counters and self.letter == Mark.FINISH:
            run.counters.pop()
        elif run.counters:
            run.out.append(str(run.counters[-1]))
            run.counters[-1] += 1


class Assembler:
    """Cuts marked text into programs, and checks each name against the declared variables."""

    def __init__(self, tags: Tags, root: Scope) -> None:
        self._tags = tags
        self._root = root
        self.uses: dict[tuple[tuple[str, ...], str], None] = {}
        """The path and the mark's letter of each use that asks for more than is declared."""

    def assemble(self, marked: str, as_html: bool) -> Program:
        program = current = Program()
        scopes = [self._root]
        opened: list[tuple[int, _Block, Program]] = []
        position = 0
        for mark in MARK.finditer(marked):
            current.add(marked[position : mark.start()])
            position = mark.end()
            letter, number = mark[1], int(mark[2])
            if letter in (Mark.RESTART, Mark.COUNT, Mark.FINISH):
                current.add(_Numbering(letter, number))
            elif letter in (Mark.IF, Mark.EACH):
                block = _Block(self._resolve(letter, number, scopes), repeats=letter == Mark.EACH)
                current.add(block)
                opened.append((number, block, current))
                current = block.body
                scopes += [block.reference.entry_scope()] * block.repeats
            elif letter not in (Mark.ELSE, Mark.END):
                reference = self._resolve(letter, number, scopes)
                current.add(_Put(reference, self._tags.found[number].fallback, letter, as_html))
            elif not opened or opened[-1][0] != number:
                self._tags.blame(number, _TORN)
            elif letter == Mark.ELSE:
                current = opened[-1][1].otherwise
            else:
                _, block, current = opened.pop()
                del scopes[len(scopes) - block.repeats :]
        current.add(marked[position:])
        for number, _, _ in opened:
            self._tags.blame(number, _TORN)
        return program

    def _resolve(self, letter: str, number: int, scopes: list[Scope]) -> Reference:
        tag = self._tags.found[number]
        try:
            reference = resolve(tag.path, scopes)
        except UnknownNameError as unknown:
            self._tags.blame(number, str(unknown))
            return Reference(tag.path, None, ())
        # With several routes, an entry's own field may be what is meant, and nothing is known about that.
        kind = reference.shape.type if reference.shape and len(reference.routes) == 1 else None
        if reference.shape is None or (kind is Type.STRING and letter in (Mark.LINK, Mark.IMAGE)):
            self.uses[reference.path, letter] = None
        if letter == Mark.EACH and kind not in (Type.LIST, None):
            self._tags.blame(number, f"needs a list, and this is a {kind}")
        elif not tag.block and kind in (Type.LIST, Type.RECORD):
            self._tags.blame(
                number, f"is a {kind}; " + ("use #each" if kind is Type.LIST else "name one of its fields")
            )
        elif letter in (Mark.LINK, Mark.IMAGE):
            if kind not in (Type.URL, Type.STRING, None):
                self._tags.blame(number, f"starts a link, so it must be a url, and this is a {kind}")
            if tag.fallback is not None and not (is_link if letter == Mark.LINK else is_image)(tag.fallback):
                self._tags.blame(number, f"starts a link, so its fallback {LINK_RULE}")
        return reference


_TORN = "is torn from its end, as by a link's brackets or a row with more cells than its header"
