"""The variables that a template declares, and the tables that classify their fields."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Self
from zoneinfo import available_timezones

from babel.numbers import is_currency
from pydantic import Field, model_validator

from postroom.enums import Choice
from postroom_core.config.sections import ConfigModel, Slug
from postroom_core.templates.language.field_types import Storable

MAX_VARIABLES = 200
NAME_PATTERN = r"[^\W\d][\w-]{0,99}"

FieldName = Annotated[str, Field(pattern=rf"^{NAME_PATTERN}$")]


class Type(Choice):
    STRING = "string"
    NUMBER = "number"
    DATE = "date"
    DATE_TIME = "date_time"
    BOOLEAN = "boolean"
    URL = "url"
    LIST = "list"
    RECORD = "record"


class Format(Choice):
    DECIMAL = "decimal"
    PERCENT = "percent"
    CURRENCY = "currency"
    SHORT = "short"
    MEDIUM = "medium"
    LONG = "long"
    FULL = "full"


class Classification(Choice):
    PII = "pii"
    PHI = "phi"


_NUMBER_FORMATS = (Format.DECIMAL, Format.PERCENT, Format.CURRENCY)


class Variable(ConfigModel):
    name: FieldName
    type: Type = Type.STRING
    required: bool = True
    description: Annotated[str, Field(max_length=1000), Storable] | None = None
    classification: Classification | None = None

    fields: Annotated[list["Variable"], Field(max_length=MAX_VARIABLES)] = Field(
        [], description="The fields of a record, or of a list's records. With none, any field may be used."
    )
    items: Type | None = Field(None, description="The type of a list's entries, when they are not records.")
    table: Slug | None = Field(None, description="The record's fields are classified as this table's are.")

    format: Format | None = None
    decimals: Annotated[int, Field(ge=0, le=12)] | None = None
    currency: str | None = None
    currency_variable: FieldName | None = Field(None, description="The variable that holds the currency's code.")
    time_zone: str | None = None

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if problems := list(self._problems()):
            raise ValueError(f"variable {self.name}: {'; '.join(problems)}")
        return self

    def _problems(self) -> Iterator[str]:
        value_type = self.entry().type if self.type is Type.LIST else self.type
        in_currency = self.currency or self.currency_variable
        if self.name == "this":
            yield "`this` names the current entry of a list, and cannot be declared"
        if self.items and (self.type is not Type.LIST or self.items is Type.LIST):
            yield "`items` is for a list, and cannot be another list"
        if (self.fields or self.table) and value_type is not Type.RECORD:
            yield "`fields` and `table` are for a record or a list of records"
        if (self.format in _NUMBER_FORMATS or self.decimals is not None or in_currency) and value_type != Type.NUMBER:
            yield "this format is for a number"
        if self.format and self.format not in _NUMBER_FORMATS and value_type not in (Type.DATE, Type.DATE_TIME):
            yield "this format is for a date or a date_time"
        if self.format is Format.CURRENCY and not in_currency:
            yield "the currency format needs `currency` or `currency_variable`"
        if in_currency and (self.format not in (None, Format.CURRENCY) or self.decimals is not None):
            yield "a currency has its own format and decimals, so leave those out"
        if self.currency and not is_currency(self.currency):
            yield "`currency` must be an ISO 4217 code such as EUR"
        if self.time_zone and (value_type is not Type.DATE_TIME or self.time_zone not in available_timezones()):
            yield "`time_zone` is for a date_time, and must be a name such as Europe/Paris"
        yield from repeated_names(self.fields)

    @property
    def free_form(self) -> bool:
        """True for a record, or a list of records, that declares no fields and so accepts any."""
        return self.type in (Type.LIST, Type.RECORD) and not self.fields and self.items in (None, Type.RECORD)

    def entry(self) -> "Variable":
        """Returns the declaration of one entry of this list."""
        return self.model_copy(update={"type": self.items or Type.RECORD, "items": None, "required": True})


def repeated_names(variables: Sequence[Variable]) -> list[str]:
    counts = Counter(variable.name for variable in variables)
    return [f"{name} is declared {count} times" for name, count in counts.items() if count > 1]


class RecordTable(ConfigModel):
    """Classifies the fields of one kind of record, for every template that names this table."""

    name: Slug
    fields: Annotated[dict[FieldName, Classification], Field(max_length=1000)]


Tables = Mapping[str, Mapping[str, Classification]]
"""The classified fields of each `RecordTable`, by its name."""


def walk(variables: Sequence[Variable], prefix: str = "") -> Iterator[tuple[str, Variable]]:
    for variable in variables:
        yield prefix + variable.name, variable
        yield from walk(variable.fields, f"{prefix}{variable.name}.")
