"""The variables with which a version is tried before it is activated."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from postroom_core.templates.compiler import Compiled
from postroom_core.templates.language.syntax import Mark
from postroom_core.templates.language.variables import Type, Variable, walk

_URL = "https://example.com/"
_MADE_UP = {
    Type.NUMBER: 42,
    Type.DATE: "2027-03-14",
    Type.DATE_TIME: "2027-03-14T09:00:00+00:00",
    Type.BOOLEAN: True,
    Type.URL: _URL,
}


def as_sent(variables: dict[str, Any]) -> dict[str, Any]:
    """With exact decimals for floats, as intake reads a command."""
    return {name: _exact(value) for name, value in variables.items()}


def _exact(value: Any) -> Any:
    if isinstance(value, dict):
        return as_sent(value)
    if isinstance(value, list):
        return [_exact(entry) for entry in value]
    return Decimal(repr(value)) if isinstance(value, float) else value


def sample_variables(compiled: Compiled) -> dict[str, Any]:
    """The version's own sample, or else made-up values for everything that it declares or uses."""
    content = compiled.content
    if content.sample is not None:
        return as_sent(content.sample)
    sample = _record(content.variables)
    sample |= {field.currency_variable: "EUR" for _, field in walk(content.variables) if field.currency_variable}
    for path, letter in compiled.loose_uses:
        leaf = _URL if letter in (Mark.LINK, Mark.IMAGE) else None
        sample = _planted(
            sample, (*path, "[]") if letter == Mark.EACH else path, leaf, f"[{path[-1].strip('[]') or 'entry'}]"
        )
    return sample


def _record(variables: Sequence[Variable]) -> dict[str, Any]:
    return {variable.name: _value(variable) for variable in variables}


def _value(variable: Variable) -> Any:
    if variable.type is Type.LIST:
        return [_value(variable.entry())]
    return (
        _record(variable.fields) if variable.type is Type.RECORD else _MADE_UP.get(variable.type, f"[{variable.name}]")
    )


def _planted(value: Any, path: Sequence[str], leaf: Any, word: str) -> Any:
    """`value`, with something at the end of `path`: `leaf` where a use calls for one, else what is there or `word`."""
    if not path:
        return value if leaf is None and value else leaf or word
    if path[0] == "[]":
        return [_planted(value[0] if isinstance(value, list) else None, path[1:], leaf, word)]
    record = value if isinstance(value, dict) else {}
    return record | {path[0]: _planted(record.get(path[0]), path[1:], leaf, word)}
