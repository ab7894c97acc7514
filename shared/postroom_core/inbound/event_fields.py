"""Lenient reading of a provider's JSON: an odd value in a field that hardly matters must not cost a bounce."""

import json
from datetime import UTC, datetime

from pydantic import TypeAdapter, ValidationError

from postroom_core.runtime.addresses import one_line
from postroom_core.runtime.json_limits import has_more_values_than

OUR_HEADER = "x-postroom-id"
# SendGrid's posts are the longest, at under 1 MB. Even 5 MiB of its shortest events stay below both limits.
MAX_VALUES = 400_000
MAX_ITEMS = 50_000

_MOMENT = TypeAdapter(datetime)


class UnreadableError(Exception):
    """Not an event at all."""


class TooLargeError(UnreadableError):
    """It holds more than `MAX_VALUES` values, or a list of more than `MAX_ITEMS`."""


class Fields:
    """A JSON value. What is missing, or of another type than asked for, reads as empty."""

    def __init__(self, value: object) -> None:
        self._value = value

    @classmethod
    def parse(cls, document: bytes) -> "Fields":
        if has_more_values_than(MAX_VALUES, document):
            raise TooLargeError
        try:
            return cls(json.loads(document.decode(errors="replace")))
        except (ValueError, RecursionError):
            raise UnreadableError from None

    def __getitem__(self, name: str) -> "Fields":
        return Fields(self._value.get(name) if isinstance(self._value, dict) else None)

    @property
    def each(self) -> list["Fields"]:
        """The items of a list; any other value counts as a list of one."""
        if isinstance(self._value, list):
            if len(self._value) > MAX_ITEMS:
                raise TooLargeError
            return [Fields(item) for item in self._value]
        return [] if self._value is None else [self]

    @property
    def raw_text(self) -> str:
        return str(self._value) if isinstance(self._value, str | int) else ""

    @property
    def text(self) -> str:
        """On one line, and without the NULs and lone surrogates that PostgreSQL would refuse."""
        return one_line(self.raw_text.encode(errors="replace").decode()).strip()

    @property
    def required_text(self) -> str:
        if not self.text:
            raise UnreadableError
        return self.text

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(filter(None, (item.text for item in self.each)))

    @property
    def is_true(self) -> bool:
        return self._value is True

    @property
    def moment(self) -> datetime | None:
        """From ISO 8601 or epoch seconds."""
        try:
            moment = _MOMENT.validate_python(self._value)
        except ValidationError:
            return None
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) if 2000 <= moment.year < 3000 else None

    def value_named(self, name: str) -> str:
        """From a list of `{"name", "value"}`, as headers and tags come."""
        return next((item["value"].text for item in self.each if item["name"].text.lower() == name), "")


def joined(*parts: Fields) -> str:
    return " ".join(dict.fromkeys(text for part in parts for text in part.texts))
