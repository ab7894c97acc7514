"""Splits a body into commands. Each is read by itself, so that a flaw in one spares its neighbours."""

import json
import re
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any

from postroom.commands import MAX_BODY_BYTES, MAX_COMMAND_BYTES, MAX_COMMANDS, MAX_NESTING
from postroom.results import Reason, Refusal

MAX_NUMBER_DIGITS = 100

_SPACE = re.compile(r"[ \t\r\n]*+")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_FIELD_NAME = re.compile(r"[\w -]{1,64}")


@dataclass(frozen=True, slots=True)
class _Flaw:
    """Stands in for a value that JSON's grammar allows and we do not."""

    code: str
    message: str


_BAD_NUMBER = _Flaw("invalid_number", f"holds a number that is not finite or has over {MAX_NUMBER_DIGITS} digits")
_REPEATED_NAME = _Flaw("repeated_field", "holds an object in which a name is given twice")
_BAD_CHARACTER = _Flaw("invalid_character", "holds a NUL character or half of a surrogate pair")
_TOO_DEEP = _Flaw("too_deep", f"is nested more than {MAX_NESTING} deep")


@dataclass(frozen=True, slots=True)
class Decoded:
    text: str
    """The command as it was sent."""
    fields: dict[str, Any]
    """Without nulls, which count as absent, and without flawed fields. Numbers are int or Decimal."""
    flaws: tuple[Reason, ...] = ()


@dataclass(frozen=True, slots=True)
class Body:
    commands: list[Decoded]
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


def decode_body(body: bytes) -> Body:
    """Raises `Refusal` when not even the commands' boundaries can be read."""
    if len(body) > MAX_BODY_BYTES:
        raise Refusal.because("too_large", None, f"a message may hold at most {MAX_BODY_BYTES:,} bytes")
    try:
        return _split(body.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise Refusal.because("invalid_json", None, f"the body is not UTF-8, from byte {error.start}") from None
    except json.JSONDecodeError as error:
        problem = f"the body is not JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
        raise Refusal.because("invalid_json", None, problem) from None


def nameable(field: object) -> str | None:
    """A name that a producer made up is repeated only if it looks like a field's: a key may be anything."""
    return field if isinstance(field, str) and _FIELD_NAME.fullmatch(field) else None


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _split(text: str) -> Body:
    position = _after_space(text, 0)
    is_array = text.startswith("[", position)
    if is_array:
        commands, position = _read_array(text, position)
    else:
        command, position = _read_command(text, position)
        commands = [command]
    if _after_space(text, position) < len(text):
        raise json.JSONDecodeError("Extra data (send several commands as an array)", text, position)
    return Body(commands, is_array)


def _read_array(text: str, opening: int) -> tuple[list[Decoded], int]:
    commands: list[Decoded] = []
    position = _after_space(text, opening + 1)
    while not text.startswith("]", position):
        if commands:
            if not text.startswith(",", position):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, position)
            position = _after_space(text, position + 1)
        if len(commands) == MAX_COMMANDS:
            raise Refusal.because("too_many_commands", None, f"an array may hold at most {MAX_COMMANDS:,} commands")
        command, position = _read_command(text, position)
        commands.append(command)
        position = _after_space(text, position)
    return commands, position + 1


def _read_command(text: str, start: int) -> tuple[Decoded, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        value, end = _TOO_DEEP, _end_of_brackets(text, start)
    return _screen(text[start:end], value), end


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth == 0:
            return token.end()
    raise Refusal.because(_TOO_DEEP.code, None, f"the body {_TOO_DEEP.message}")


def _screen(text: str, value: object) -> Decoded:
    if isinstance(value, _Flaw):
        return Decoded(text, {}, (Reason(code=value.code, field=None, message=f"the command {value.message}"),))
    if not isinstance(value, dict):
        return Decoded(text, {}, (Reason(code="invalid_command", field=None, message="a command is a JSON object"),))
    fields, flaws = {}, []
    if len(text) > MAX_COMMAND_BYTES // 4 and len(text.encode()) > MAX_COMMAND_BYTES:
        problem = f"a command may hold at most {MAX_COMMAND_BYTES:,} bytes"
        flaws.append(Reason(code="too_large", field=None, message=problem))
    for name, member in value.items():
        if flaw := _first_flaw(name, 1) or _first_flaw(member, 1):
            flaws.append(Reason(code=flaw.code, field=nameable(name), message=flaw.message))
        elif member is not None:
            fields[name] = member
    return Decoded(text, fields, tuple(flaws))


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
