"""Reads the YAML file that `apply` and `preview` take, and says on which line each problem is."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from postroom.access.producers import Producer
from postroom.configuration import ConfigurationError
from postroom.email.provider import Provider
from postroom.events.endpoints import Endpoint
from postroom.intake.validation import field_path, plain_words
from postroom.notifications.apply import NotificationSections
from postroom.templates.apply import TemplateSections

MAX_BYTES = 10 * 1024 * 1024
# Counted with aliases expanded, as a few lines of them can stand for billions of values.
MAX_VALUES = 500_000
MAX_NESTING = 32

_TAG = "tag:yaml.org,2002:"
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?")


class ConfigurationFile(TemplateSections, NotificationSections):
    """A section that is absent leaves what is stored alone."""

    providers: list[Provider] | None = None
    producers: list[Producer] | None = None
    endpoints: list[Endpoint] | None = None


class _Loader(yaml.SafeLoader):
    """Reads a plain value as a number or a truth value only where that loses nothing.

    YAML 1.1 would read the locale `no` as false, the order number 0042 as 34 and the time 12:30 as 750.
    """

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        match tag.removeprefix(_TAG):
            case "bool" if value.lower() not in ("true", "false"):
                return f"{_TAG}str"
            case "int" | "float" if not _PLAIN_NUMBER.fullmatch(value):
                return f"{_TAG}str"
            case "timestamp" | "value":
                return f"{_TAG}str"
        return tag


def read_configuration(path: Path) -> ConfigurationFile:
    try:
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigurationError([f"{path}: {error.strerror}"]) from None
    if len(source) > MAX_BYTES:
        raise ConfigurationError([f"{path}: is over {MAX_BYTES:,} bytes; move bodies into files with body_file"])
    root, data = _parse(path, source)
    try:
        return ConfigurationFile.model_validate(data)
    except ValidationError as invalid:
        problems = [f"{path}:{_line_of(root, error['loc'])}: {_words(error)}" for error in invalid.errors()]
        raise ConfigurationError(problems) from None


def _parse(path: Path, source: bytes) -> tuple[yaml.Node, object]:
    try:
        loader = _Loader(source)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise ConfigurationError([f"{path}: must hold sections such as `providers:` and `templates:`"])
        if problems := [f"{path}:{node.start_mark.line + 1}: {problem}" for node, problem in _misreadings(root)]:
            raise ConfigurationError(problems)
        return root, loader.construct_document(root)  # type: ignore[no-untyped-call]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; indent with spaces, and quote a value that starts with {{ or holds a colon and a space"
        raise ConfigurationError([f"{path}:{line}: is not YAML: {error.problem}{hint}"]) from None
    except yaml.YAMLError:
        raise ConfigurationError([f"{path}: is not UTF-8 text, or holds a control character"]) from None
    except (RecursionError, ValueError):
        raise ConfigurationError([f"{path}: is nested too deeply, or has a value that defies its !!tag"]) from None


def _misreadings(root: yaml.Node) -> Iterator[tuple[yaml.Node, str]]:
    """What YAML would read silently as something else, and what is too large to read."""
    waiting = [(root, 1)]
    for node, depth in waiting:
        if depth > MAX_NESTING or len(waiting) > MAX_VALUES:
            yield node, f"is nested more than {MAX_NESTING} deep, or makes more than {MAX_VALUES:,} values"
            return
        if isinstance(node, yaml.SequenceNode):
            waiting += [(member, depth + 1) for member in node.value]
        elif isinstance(node, yaml.MappingNode):
            names = set()
            for name, member in node.value:
                if not isinstance(name, yaml.ScalarNode):
                    yield name, "a value that starts with {{ must be in quotes"
                elif name.value in names:
                    yield name, f"`{name.value}` is given twice, and the first would be ignored"
                else:
                    names.add(name.value)
                waiting.append((member, depth + 1))
        elif "\x00" in node.value or any("\ud800" <= character <= "\udfff" for character in node.value):
            yield node, "holds a NUL character or half of a surrogate pair"


def _line_of(node: yaml.Node, location: tuple[int | str, ...]) -> int:
    line = node.start_mark.line
    for step in location:
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            node = node.value[step]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode):
            for name, member in node.value:
                if name.value == step:
                    node, line = member, name.start_mark.line
                    break
    return line + 1


def _words(error: ErrorDetails) -> str:
    place = field_path(error["loc"]) or "the file"
    if error["type"] == "string_type" and not isinstance(error["input"], dict | list):
        return f"{place} must be text; put it in quotes, also if it starts with #"
    if error["type"] != "extra_forbidden":
        return f"{place}{':' if error['type'] == 'value_error' else ''} {plain_words(error)}"
    known = _keys_at(ConfigurationFile, error["loc"][:-1])
    close = difflib.get_close_matches(str(error["loc"][-1]).lower(), known, 1)
    return f"{place} is not a known key" + (f"; did you mean `{close[0]}`?" if close else "")


def _keys_at(annotation: Any, location: tuple[int | str, ...]) -> list[str]:
    if not hasattr(annotation, "model_fields"):
        return [key for argument in get_args(annotation) for key in _keys_at(argument, location)]
    steps = [step for step in location if step in annotation.model_fields]
    if not steps:
        return list(annotation.model_fields)
    return _keys_at(annotation.model_fields[steps[0]].annotation, location[location.index(steps[0]) + 1 :])
