"""Reads a provider's JSON leniently, so that an odd value in an unimportant field does not lose a bounce."""

import json
from collections.abc import Container
from datetime import UTC, datetime

from pydantic import TypeAdapter, ValidationError

from postroom.addresses import one_line
from postroom_core.runtime.json_limits import has_more_values_than

# Vendors' largest batches are under 1 MB. Even 5 MiB of their shortest events stay below both limits.
MAX_VALUES = 400_000
MAX_ITEMS = 50_000

_DATETIME = TypeAdapter(datetime)


class UnreadableEventError(Exception):
    """The post, or one item in it, is not an event of this vendor."""


class TooLargeError(UnreadableEventError):
    """The JSON holds more than `MAX_VALUES` values, or a list of more than `MAX_ITEMS`."""


class JsonFields:
    """Wraps a JSON value. A field that is missing, or has an unexpected type, reads as empty."""

    def __init__(self, value: object) -> None:
        self._value = value

    @classmethod
    def parse(cls, document: bytes) -> "JsonFields":
        if has_more_values_than(MAX_VALUES, document):
            raise TooLargeError
        try:
            return cls(json.loads(document.decode(errors="replace")))
        except (ValueError, RecursionError):
            raise UnreadableEventError from None

    def __getitem__(self, name: str) -> "JsonFields":
        return JsonFields(self._value.get(name) if isinstance(self._value, dict) else None)

    @property
    def items(self) -> list["JsonFields"]:
        """The items of an array. Any other value counts as an array of one."""
        if isinstance(self._value, list):
            if len(self._value) > MAX_ITEMS:
                raise TooLargeError
            return [JsonFields(item) for item in self._value]
        return [] if self._value is None else [self]

    @property
    def fields(self) -> dict[str, "JsonFields"]:
        """The fields of an object by their names."""
        return {name: self[name] for name in self._value} if isinstance(self._value, dict) else {}

    @property
    def raw_text(self) -> str:
        return str(self._value) if isinstance(self._value, str | int) else ""

    @property
    def text(self) -> str:
        """A string or integer as one line, without the NULs and lone surrogates that PostgreSQL would refuse."""
        return one_line(self.raw_text.encode(errors="replace").decode()).strip()

    @property
    def required_text(self) -> str:
        if not self.text:
            raise UnreadableEventError
        return self.text

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(filter(None, (item.text for item in self.items)))

    @property
    def is_true(self) -> bool:
        return self._value is True

    @property
    def timestamp(self) -> datetime | None:
        """The time, which may be given in ISO 8601 or in epoch seconds."""
        try:
            parsed = _DATETIME.validate_python(self._value)
        except ValidationError:
            return None
        return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)) if 2000 <= parsed.year < 3000 else None

    def texts_named(self, names: Container[str]) -> dict[str, str]:
        """Collects the fields with these lower-case names from this object and the objects in it."""
        found: dict[str, str] = {}
        objects = [self._value]
        while objects:
            if isinstance(fields := objects.pop(), dict):
                objects += fields.values()
                found |= {name: JsonFields(value).text for name, value in fields.items() if name.lower() in names}
        return found

    def value_named(self, name: str) -> str:
        """Looks a name up in an array of `{"name", "value"}`, the usual form of headers and tags."""
        return next((item["value"].text for item in self.items if item["name"].text.lower() == name), "")


def join_texts(*parts: JsonFields) -> str:
    return " ".join(dict.fromkeys(text for part in parts for text in part.texts))
