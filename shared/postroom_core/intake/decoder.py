"""Splits a body into commands. Each is decoded separately, so that a flaw in one does not affect the others.

A command stays as bytes until its fields are needed. Its size and its number of values are checked before that.
"""

import codecs
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from postroom.commands import (
    MAX_BODY_BYTES,
    MAX_COMMAND_BYTES,
    MAX_COMMAND_VALUES,
    MAX_COMMANDS,
    MAX_NESTING,
    MAX_REQUEST_BYTES,
)
from postroom.results import Reason, Refusal
from postroom_core.intake.large_files import LargeFiles, is_longer_without_files
from postroom_core.runtime.json_limits import end_of_value, has_more_values_than
from postroom_core.runtime.pacer import Steps, run_at_once

MAX_NUMBER_DIGITS = 100
MAX_FLAWS = 100

_SPACE = re.compile(rb"[ \t\r\n]*+")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_FIELD_NAME = re.compile(r"[\w -]{1,64}")


@dataclass(frozen=True, slots=True)
class _Flaw:
    """The decoder returns this in place of a value that is valid JSON but that we refuse."""

    code: str
    message: str


_BAD_NUMBER = _Flaw("invalid_number", f"holds a number that is not finite or has over {MAX_NUMBER_DIGITS} digits")
_REPEATED_NAME = _Flaw("repeated_field", "holds an object in which a name is given twice")
_BAD_CHARACTER = _Flaw("invalid_character", "holds a NUL character or half of a surrogate pair")
_TOO_DEEP = _Flaw("too_deep", f"is nested more than {MAX_NESTING} deep")
_TOO_LARGE = Reason(
    code="too_large",
    field=None,
    message=f"a command may hold at most {MAX_COMMAND_BYTES:,} bytes besides its attachments",
)
_TOO_MANY_VALUES = Reason(
    code="too_large", field=None, message=f"a command may hold at most {MAX_COMMAND_VALUES:,} JSON values"
)
# Operators search refusals by these fields, so they are picked out even of a command that is too large to decode.
_LABELS = ("idempotency_key", "to", "template", "source", "tenant")
_LABEL = re.compile(rb'"(%b)"\s*+:\s*+("(?:[^"\\]|\\.){0,3000}+")' % "|".join(_LABELS).encode())
_LABELS_WITHIN_BYTES = 16 * 1024
_NAMES_A_TENANT = re.compile(rb'"tenant"\s*+:\s*+"')

UNREAD_TENANT = ""
"""Stands in the `tenant` field of a flawed command that may name a tenant, where the name could not be read."""


class DecodedCommand:
    """One command, which is decoded on first use. Pass `fields` for a command that did not come from JSON."""

    __slots__ = ("_fields", "_flaws", "_source")

    def __init__(
        self, source: bytes | memoryview = b"", fields: dict[str, Any] | None = None, flaws: tuple[Reason, ...] = ()
    ) -> None:
        self._source = source
        self._fields = fields
        self._flaws = flaws

    def __reduce__(self) -> tuple[type["DecodedCommand"], tuple[object, ...]]:
        # A memoryview cannot be pickled.
        return DecodedCommand, (self.json, None if self._source else self._fields, self._flaws)

    @property
    def json(self) -> bytes:
        return bytes(self._source)

    @property
    def size(self) -> int:
        return len(self._source)

    @property
    def fields(self) -> dict[str, Any]:
        """The fields, leaving out flawed ones and nulls, which count as absent. Numbers are int or Decimal.

        The content of a very large attachment is already decoded, and is a memoryview.
        """
        return self._read() if self._fields is None else self._fields

    @property
    def flaws(self) -> tuple[Reason, ...]:
        if self._fields is None:
            self._read()
        return self._flaws

    def add_flaw(self, flaw: Reason) -> None:
        self._flaws = (*self._flaws, flaw)

    def forget(self) -> None:
        """Frees the fields, which are read again if they are needed."""
        if self._source:
            self._fields = None

    def _read(self) -> dict[str, Any]:
        if self._flaws and self._flaws[0] in (_TOO_LARGE, _TOO_MANY_VALUES):
            self._fields = _find_labels(self.json)
            return self._fields
        files = _large_files(self._source)
        try:
            value = _DECODER.decode(str(files.rest if files else self._source, "utf-8"))
        except RecursionError:
            value = _TOO_DEEP
        self._fields, flaws = _drop_flawed(value)
        if files and not files.put_back(self._fields):
            flaws = flaws or (_TOO_LARGE,)
        self._flaws = self._flaws or flaws
        return self._fields


@dataclass(frozen=True, slots=True)
class DecodedBody:
    commands: list[DecodedCommand]
    is_array: bool


def _integer(text: str) -> int | _Flaw:
    return int(text) if len(text) <= MAX_NUMBER_DIGITS else _BAD_NUMBER


def _decimal(text: str) -> Decimal | _Flaw:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return _BAD_NUMBER
    return number if max(len(text), abs(number.adjusted())) <= MAX_NUMBER_DIGITS else _BAD_NUMBER


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any] | _Flaw:
    members = dict(pairs)
    return members if len(members) == len(pairs) else _REPEATED_NAME


_DECODER = json.JSONDecoder(
    parse_int=_integer, parse_float=_decimal, parse_constant=lambda _: _BAD_NUMBER, object_pairs_hook=_object
)
# This decoder only checks the syntax. It builds no objects and no numbers.
_CHECKER = json.JSONDecoder(parse_int=len, parse_float=len, object_pairs_hook=len)


def decode_body(body: bytes) -> DecodedBody:
    """Raises `Refusal` when the body is not JSON, or has too many bytes or commands."""
    return run_at_once(split_body(body))


def split_body(body: bytes) -> Steps[DecodedBody]:
    """Does the work of `decode_body` in steps, between which other tasks can run."""
    if len(body) > MAX_REQUEST_BYTES or is_longer_without_files(body, MAX_BODY_BYTES):
        limits = f"{MAX_BODY_BYTES:,} bytes besides its attachments, and {MAX_REQUEST_BYTES:,} with them"
        raise Refusal.because("too_large", None, f"a message may hold at most {limits}")
    position = _after_space(body, len(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else 0)
    if not body.startswith(b"[", position):
        return DecodedBody([_check_command(body, position, len(body))], is_array=False)
    commands: list[DecodedCommand] = []
    position = _after_space(body, position + 1)
    while not body.startswith(b"]", position):
        if commands:
            if not body.startswith(b",", position):
                raise _not_json("Expecting ',' or ']'", body, position)
            position = _after_space(body, position + 1)
        if len(commands) == MAX_COMMANDS:
            raise Refusal.because("too_many_commands", None, f"an array may hold at most {MAX_COMMANDS:,} commands")
        end = yield from end_of_value(body, position)
        commands.append(_check_command(body, position, end or len(body)))
        if end is None:
            # The check found no syntax error, so the scan must have stopped at a limit.
            raise Refusal(commands[-1].flaws[:1] or _not_json("Expecting value", body, position).reasons)
        position = _after_space(body, end)
        yield
    if (position := _after_space(body, position + 1)) < len(body):
        raise _not_json("Extra data", body, position)
    return DecodedBody(commands, is_array=True)


def safe_field_name(field: object) -> str | None:
    """Returns the name if it is safe to quote in a reason. A producer may have used anything as a key."""
    return field if isinstance(field, str) and _FIELD_NAME.fullmatch(field) else None


def _after_space(body: bytes, position: int) -> int:
    space = _SPACE.match(body, position)
    return space.end() if space else position


def _large_files(source: bytes | memoryview) -> LargeFiles | None:
    """A smaller command is parsed whole. Stored fingerprints of such commands cover the base64 as it was sent."""
    return LargeFiles(source) if len(source) > MAX_COMMAND_BYTES else None


def _check_command(body: bytes, start: int, end: int) -> DecodedCommand:
    # This is a view, because a copy of each command would double the memory that an array takes.
    source = body if end - start == len(body) else memoryview(body)[start:end]
    if is_longer_without_files(source, MAX_COMMAND_BYTES):
        return DecodedCommand(source, flaws=(_TOO_LARGE,))
    files = _large_files(source)
    json_text, in_source = (files.rest, files.position_in_source) if files else (source, int)
    if len(json_text) >= MAX_COMMAND_VALUES and has_more_values_than(MAX_COMMAND_VALUES, bytes(json_text)):
        return DecodedCommand(source, flaws=(_TOO_MANY_VALUES,))
    try:
        _CHECKER.decode(str(json_text, "utf-8"))
    except UnicodeDecodeError as error:
        position = start + in_source(error.start)
        raise Refusal.because("invalid_json", None, f"the body is not UTF-8, from byte {position}") from None
    except json.JSONDecodeError as error:
        raise _not_json(error.msg, body, start + in_source(len(error.doc[: error.pos].encode()))) from None
    except RecursionError:
        # Decoding the fields will fail in the same way, and will then mark only this command as flawed.
        pass
    return DecodedCommand(source)


def _not_json(mistake: str, body: bytes, position: int) -> Refusal:
    mistake = mistake.removesuffix(" at").replace("Extra data", "Extra data (send several commands as an array)")
    line = body.count(b"\n", 0, position) + 1
    before = body[body.rfind(b"\n", 0, position) + 1 : position]
    # Count characters, by leaving out UTF-8's continuation bytes.
    column = len(before.translate(None, bytes(range(0x80, 0xC0)))) + 1
    return Refusal.because("invalid_json", None, f"the body is not JSON: {mistake} at line {line}, column {column}")


def _find_labels(source: bytes) -> dict[str, Any]:
    """Looks only before the first nested value and after the last, where members are certainly at the top level."""
    head = re.split(rb"[\[{]", source[1:_LABELS_WITHIN_BYTES], maxsplit=1)[0]
    tail = re.split(rb"[\]}]", source[-_LABELS_WITHIN_BYTES:].rstrip()[:-1])[-1]
    found = {"tenant": UNREAD_TENANT} if _NAMES_A_TENANT.search(source) else {}
    for name, value in _LABEL.findall(head + tail):
        with suppress(ValueError):
            found[name.decode()] = json.loads(value.decode())
    return _drop_flawed(found)[0]


def _drop_flawed(value: object) -> tuple[dict[str, Any], tuple[Reason, ...]]:
    if isinstance(value, _Flaw):
        return {}, (Reason(code=value.code, field=None, message=f"the command {value.message}"),)
    if not isinstance(value, dict):
        return {}, (Reason(code="invalid_command", field=None, message="a command is a JSON object"),)
    fields: dict[str, Any] = {}
    flaws: list[Reason] = []
    for name, member in value.items():
        if flaw := _first_flaw(name, 1) or _first_flaw(member, 1):
            if name == "tenant":
                fields[name] = UNREAD_TENANT
            if len(flaws) < MAX_FLAWS:
                flaws.append(Reason(code=flaw.code, field=safe_field_name(name), message=flaw.message))
        elif member is not None:
            fields[name] = member
    return fields, tuple(flaws)


def _first_flaw(value: object, depth: int) -> _Flaw | None:
    if isinstance(value, str):
        # PostgreSQL can store neither, and UTF-8 cannot encode the second.
        return _BAD_CHARACTER if "\x00" in value or (not value.isascii() and _SURROGATE.search(value)) else None
    if not isinstance(value, dict | list):
        return value if isinstance(value, _Flaw) else None
    if depth >= MAX_NESTING:
        return _TOO_DEEP
    for member in [*value, *value.values()] if isinstance(value, dict) else value:
        if flaw := _first_flaw(member, depth + 1):
            return flaw
    return None
