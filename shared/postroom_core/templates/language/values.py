"""Checks the given values against their declarations, and formats each as the text that the mail will show."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from decimal import ROUND_HALF_UP, Context, Decimal, localcontext
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from babel import Locale, UnknownLocaleError
from babel.dates import format_date, format_time, get_timezone_gmt, get_timezone_name
from babel.numbers import NumberPattern, format_currency, parse_pattern

from postroom.results import Reason
from postroom_core.templates.language.field_types import LINK_RULE, is_link
from postroom_core.templates.language.locales import fallbacks
from postroom_core.templates.language.variables import Format, Type, Variable

MAX_LIST_VALUES = 20_000
MAX_DIGITS = 40
_MAX_ERRORS = 50

# Halves round up, as on a receipt, and no digit of a long number is lost.
_ARITHMETIC = Context(prec=120, rounding=ROUND_HALF_UP)
_NUMBER = re.compile(rf"-?[0-9]{{1,{MAX_DIGITS}}}(\.[0-9]{{1,{MAX_DIGITS}}})?")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_CURRENCY = re.compile(r"[A-Za-z]{3}")
_TYPE_RULES = {
    Type.STRING: "must be a string",
    Type.NUMBER: f"must be a number of at most {MAX_DIGITS} digits",
    Type.DATE: "must be a date such as 2027-03-14",
    Type.DATE_TIME: "must be an ISO 8601 time with an offset, such as 2027-03-14T09:00:00+05:30",
    Type.BOOLEAN: "must be true or false",
    Type.URL: LINK_RULE,
    Type.LIST: "must be a list",
    Type.RECORD: "must be an object",
}


class ErrorCollector:
    """Collects the reasons to refuse a request. It keeps one per variable, and skips the fields of an invalid one."""

    def __init__(self) -> None:
        self.reasons: list[Reason] = []
        self._seen: set[str] = set()

    def add(self, code: str, field: str, message: str) -> None:
        if len(self.reasons) >= _MAX_ERRORS or field in self._seen:
            return
        if any(field[: part.start()] in self._seen for part in re.finditer(r"[.\[]", field)):
            return
        self._seen |= {field, re.sub(r"\[\d+\]", "[]", field)}
        self.reasons.append(Reason(code=code, field=field, message=message))

    def extend(self, reasons: Iterable[Reason]) -> None:
        for reason in reasons:
            self.add(reason.code, reason.field or "variables", reason.message)


class _FalsyText(str):
    """The text of zero or false. It is shown like any text, but an `#if` treats it as false."""

    def __bool__(self) -> bool:
        return False


def plain_number(number: int | Decimal) -> str | None:
    """Writes the number with the digits that were sent. Returns None if that would take too many digits."""
    if isinstance(number, int):
        return str(number) if abs(number) < 10**MAX_DIGITS else None
    exponent = number.as_tuple().exponent
    fits = isinstance(exponent, int) and exponent >= -MAX_DIGITS and number.adjusted() < MAX_DIGITS
    return format(number, "f") if fits else None


@dataclass(slots=True)
class ValueFormatter:
    """Checks and formats the values of one request. Values that the template does not declare are ignored."""

    _given: Mapping[str, Any]
    _locale: str
    _errors: ErrorCollector
    _list_values_left: int

    @property
    def over_limit(self) -> bool:
        return self._list_values_left < 0

    def format(self, variables: Sequence[Variable]) -> dict[str, Any]:
        return self._record(variables, self._given, "variables")

    def _record(self, variables: Sequence[Variable], given: Mapping[str, Any], path: str) -> dict[str, Any]:
        values = {}
        for variable in variables:
            value = given.get(variable.name)
            if variable.type is Type.STRING and type(value) is str:
                values[variable.name] = value
            elif value is not None and (variable.required or value != ""):
                values[variable.name] = self._value(variable, value, f"{path}.{variable.name}")
            elif variable.required:
                self._errors.add("missing_variable", f"{path}.{variable.name}", "is required by the template")
        return values

    def _value(self, variable: Variable, value: Any, path: str) -> Any:
        match variable.type:
            case Type.STRING if isinstance(value, str):
                return value
            case Type.URL if isinstance(value, str) and is_link(value):
                return value
            case Type.BOOLEAN if isinstance(value, bool):
                return "true" if value else _FalsyText("false")
            case Type.NUMBER if (text := self._number(variable, value)) is not None:
                return text
            case Type.DATE if isinstance(value, str) and _DATE.fullmatch(value):
                with suppress(ValueError):
                    day = date.fromisoformat(value)
                    return format_date(day, variable.format or Format.LONG, _babel_locale(self._locale))
            case Type.DATE_TIME if isinstance(value, str) and _DATE.match(value):
                with suppress(ValueError, OverflowError):
                    if (moment := datetime.fromisoformat(value)).tzinfo:
                        return _date_time_text(moment, variable, self._locale)
            case Type.RECORD if isinstance(value, dict):
                return self._record(variable.fields, value, path) if variable.fields else value
            case Type.LIST if isinstance(value, list):
                return value if variable.free_form else self._list(variable.entry(), value, path)
        self._errors.add("invalid_variable", path, _TYPE_RULES[variable.type])
        return None

    def _list(self, entry: Variable, values: list[Any], path: str) -> list[Any] | None:
        self._list_values_left -= len(values) * max(len(entry.fields), 1)
        if self.over_limit:
            self._errors.add("too_large", path, f"the lists of one mail may hold {MAX_LIST_VALUES} values in all")
            return None
        return [self._value(entry, value, f"{path}[{index}]") for index, value in enumerate(values)]

    def _number(self, variable: Variable, value: object) -> str | None:
        # Many JSON writers put an exact decimal in quotes.
        if isinstance(value, str) and _NUMBER.fullmatch(value):
            text: str | None = value
        else:
            text = plain_number(value) if isinstance(value, int | Decimal) and not isinstance(value, bool) else None
        if text is None:
            return None
        number, currency = Decimal(text), self._currency(variable)
        if currency or variable.format or variable.decimals is not None:
            text = _number_text(number, variable, currency, self._locale)
        return text if number else _FalsyText(text)

    def _currency(self, variable: Variable) -> str | None:
        if variable.currency_variable is None:
            return variable.currency
        code = self._given.get(variable.currency_variable)
        if isinstance(code, str) and _CURRENCY.fullmatch(code):
            return code.upper()
        if code is None and variable.currency:
            return variable.currency
        self._errors.add("invalid_variable", f"variables.{variable.currency_variable}", "must be a code such as EUR")
        return None


@lru_cache(maxsize=1024)
def _babel_locale(locale: str) -> Locale:
    for candidate in fallbacks(locale):
        with suppress(UnknownLocaleError, ValueError):
            return Locale.parse(candidate, sep="-")
    return Locale("en")


@lru_cache(maxsize=1024)
def _number_pattern(locale: str, percent: bool, decimals: int | None) -> NumberPattern:
    babel_locale = _babel_locale(locale)
    pattern = parse_pattern((babel_locale.percent_formats if percent else babel_locale.decimal_formats)[None].pattern)
    if decimals is not None:
        pattern.frac_prec = (decimals, decimals)
    return pattern


def _number_text(number: Decimal, variable: Variable, currency: str | None, locale: str) -> str:
    with localcontext(_ARITHMETIC):
        if currency:
            return format_currency(number, currency, locale=_babel_locale(locale))
        pattern = _number_pattern(locale, variable.format is Format.PERCENT, variable.decimals)
        return str(pattern.apply(number, _babel_locale(locale), decimal_quantization=variable.decimals is not None))


def _date_time_text(moment: datetime, variable: Variable, locale: str) -> str:
    """Uses the variable's time zone, or else the offset that was sent. Every format but `short` names the zone."""
    babel_locale, width = _babel_locale(locale), variable.format or Format.LONG
    if variable.time_zone:
        moment = moment.astimezone(ZoneInfo(variable.time_zone))
    time = format_time(moment.time(), "short", locale=babel_locale)
    if width is not Format.SHORT:
        time += " " + _zone_text(moment, variable, babel_locale)
    day = format_date(moment.date(), width, babel_locale)
    return str(babel_locale.datetime_formats[width.value]).replace("'", "").format(time, day)


def _zone_text(moment: datetime, variable: Variable, babel_locale: Locale) -> str:
    name = get_timezone_name(moment, "short", locale=babel_locale) if variable.time_zone else ""
    if name.isalpha():
        return name
    if not moment.utcoffset():
        return "GMT" if moment.tzname() == "GMT" else "UTC"
    # Babel rounds the hours of an offset such as -03:30 the wrong way, so only its wording is used.
    offset = moment.strftime("%z")
    return get_timezone_gmt(locale=babel_locale).replace("+00:00", f"{offset[:3]}:{offset[3:5]}")
