"""Expands partials and the layout, and finds the ones that a version uses.

A version stores a snapshot of its partials, so expanding them never reads the database or a file.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from postroom_core.mime.html_tokenizer import attributes, tokenize

BODY_SLOT = "body"
"""A layout shows the template's body with `{{> body}}`, so no partial can have this name."""
MAX_PARTIALS = 100
MAX_PARTIAL_DEPTH = 10
MAX_EXPANDED_LENGTH = 512 * 1024
_MAX_USES = 5000

_USE = re.compile(r"\\\{\{|\{\{\s*+>([^{}\n]*+)\}\}")


class Segment(NamedTuple):
    """A piece of source without a partial in it, and the part and line at which it starts."""

    part: str
    line: int
    text: str


class _ExpansionError(Exception):
    """Carries the part, the line and the message."""


@dataclass(slots=True)
class Expansion:
    segments: list[Segment] = field(default_factory=list)
    problems: list[tuple[str, int | None, str]] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments)


def expand(part: str, source: str, partials: Mapping[str, str], layout: str | None = None) -> Expansion:
    """Replaces each `{{> name}}` with that partial, after putting `source` into the `layout`."""
    expander = _Expander(partials, Segment(part, 1, source) if layout else None)
    try:
        if layout is None:
            expander.add(part, source, ())
        else:
            expander.use("layout", None, layout, ())
            if expander.slots != 1 and not expander.result.problems:
                raise _ExpansionError(_part_name(layout), None, "must hold {{> body}} once to serve as a layout")
    except _ExpansionError as error:
        return Expansion([], [error.args])
    return expander.result


def without_partials(source: str) -> str:
    return _USE.sub(lambda match: match[0] if match[1] is None else "\n" * match[0].count("\n"), source)


def _part_name(partial: str) -> str:
    return f"partial {partial}"


@dataclass(slots=True)
class _Expander:
    partials: Mapping[str, str]
    body: Segment | None
    result: Expansion = field(default_factory=Expansion)
    slots: int = 0
    _length: int = 0
    _uses: int = 0

    def add(self, part: str, source: str, within: tuple[str, ...]) -> None:
        position, line = 0, 1
        for match in _USE.finditer(source):
            if match[1] is not None:
                self._append(Segment(part, line, source[position : match.start()]))
                line += source.count("\n", position, match.start())
                self.use(part, line, match[1].strip(), within)
                line += match[0].count("\n")
                position = match.end()
        self._append(Segment(part, line, source[position:]))

    def use(self, part: str, line: int | None, name: str, within: tuple[str, ...]) -> None:
        self._uses += 1
        if name in within:
            raise _ExpansionError(part, line, f"{{{{> {name}}}}} would include itself")
        if len(within) > MAX_PARTIAL_DEPTH or self._uses > _MAX_USES:
            limit = f"partials may be used {_MAX_USES} times, and nested {MAX_PARTIAL_DEPTH} deep"
            raise _ExpansionError(part, line, limit)
        if name == BODY_SLOT and self.body:
            self.slots += 1
            self.add(self.body.part, self.body.text.removesuffix("\n"), (*within, name))
        elif name == BODY_SLOT:
            self.result.problems.append((part, line, "{{> body}} belongs in a partial that is named as `layout`"))
        elif name in self.partials:
            # A file's last line break is not part of it, so that a partial can stand within a line.
            self.add(_part_name(name), self.partials[name].removesuffix("\n"), (*within, name))
        else:
            full = f", or the template uses over {MAX_PARTIALS}" if len(self.partials) >= MAX_PARTIALS else ""
            self.result.problems.append((part, line, f"there is no partial {name[:100]}{full}"))

    def _append(self, segment: Segment) -> None:
        self._length += len(segment.text)
        if self._length > MAX_EXPANDED_LENGTH:
            limit = f"makes the source, with its partials, longer than {MAX_EXPANDED_LENGTH} characters"
            raise _ExpansionError(segment.part, segment.line, limit)
        self.result.segments.append(segment)


def include_key(path: str, within: str = "") -> str:
    """Returns the key of an `mj-include` in a snapshot: its path from the body's folder, such as `./head.mjml`.

    `within` is the key of the including file. Every such key has a slash, which no partial's name has.
    """
    joined = posixpath.normpath(posixpath.join(posixpath.dirname(within), path))
    return joined if joined.startswith(("/", "../")) else f"./{joined}"


def collect_partials(sources: Iterable[str], layout: str | None, read: Callable[[str], str | None]) -> dict[str, str]:
    """Returns the snapshot for a version. `read` takes a partial's name or an `include_key`, and returns its source.

    What cannot be read is left out, so that compiling reports it with its line.
    """
    waiting = [key for source in sources for key in _references(source, "")] + ([layout] if layout else [])
    found: dict[str, str] = {}
    seen = {BODY_SLOT}
    while waiting:
        if (key := waiting.pop()) not in seen:
            seen.add(key)
            if len(found) < MAX_PARTIALS and (source := read(key)) is not None:
                found[key] = source
                waiting += _references(source, key)
    return dict(sorted(found.items()))


def _references(source: str, within: str) -> Iterator[str]:
    yield from (match[1].strip() for match in _USE.finditer(source) if match[1] is not None and "/" not in match[1])
    for token in tokenize(source) if "<mj-include" in source else ():
        if token.kind == "open" and token.name == "mj-include" and (path := attributes(token).get("path")):
            yield include_key(path, within)
