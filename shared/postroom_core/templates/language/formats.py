"""Numbers and dates as a locale writes them."""

from datetime import date, datetime
from decimal import ROUND_HALF_UP, Context, Decimal, localcontext
from functools import lru_cache
from zoneinfo import ZoneInfo

from babel import Locale, UnknownLocaleError
from babel.dates import format_date, format_time, get_timezone_gmt, get_timezone_name
from babel.numbers import NumberPattern, format_currency, parse_pattern

from postroom_core.templates.language.locales import fallbacks
from postroom_core.templates.language.variables import Format, Variable

# Halves round up, as on a receipt, and no digit of a long number is lost.
_ARITHMETIC = Context(prec=120, rounding=ROUND_HALF_UP)


@lru_cache(maxsize=1024)
def _conventions(locale: str) -> Locale:
    for candidate in fallbacks(locale):
        try:
            return Locale.parse(candidate, sep="-")
        except (UnknownLocaleError, ValueError):
            continue
    return Locale("en")


@lru_cache(maxsize=1024)
def _pattern(locale: str, percent: bool, decimals: int | None) -> NumberPattern:
    conventions = _conventions(locale)
    pattern = parse_pattern((conventions.percent_formats if percent else conventions.decimal_formats)[None].pattern)
    if decimals is not None:
        pattern.frac_prec = (decimals, decimals)
    return pattern


def number_text(number: Decimal, variable: Variable, currency: str | None, locale: str) -> str:
    with localcontext(_ARITHMETIC):
        if currency:
            return format_currency(number, currency, locale=_conventions(locale))
        pattern = _pattern(locale, variable.format is Format.PERCENT, variable.decimals)
        return str(pattern.apply(number, _conventions(locale), decimal_quantization=variable.decimals is not None))


def date_text(day: date, variable: Variable, locale: str) -> str:
    return format_date(day, variable.format or Format.LONG, _conventions(locale))


def date_time_text(moment: datetime, variable: Variable, locale: str) -> str:
    """To the minute, in the variable's time zone or else at the offset that was sent. Only `short` names no zone."""
    conventions, width = _conventions(locale), variable.format or Format.LONG
    if variable.time_zone:
        moment = moment.astimezone(ZoneInfo(variable.time_zone))
    time = format_time(moment.time(), "short", locale=conventions)
    if width is not Format.SHORT:
        time += " " + _zone_text(moment, variable, conventions)
    day = format_date(moment.date(), width, conventions)
    return str(conventions.datetime_formats[width.value]).replace("'", "").format(time, day)


def _zone_text(moment: datetime, variable: Variable, conventions: Locale) -> str:
    name = get_timezone_name(moment, "short", locale=conventions) if variable.time_zone else ""
    if name.isalpha():
        return name
    if not moment.utcoffset():
        return "GMT" if moment.tzname() == "GMT" else "UTC"
    # Babel rounds the hours of an offset such as -03:30 the wrong way, so only its wording is used.
    offset = moment.strftime("%z")
    return get_timezone_gmt(locale=conventions).replace("+00:00", f"{offset[:3]}:{offset[3:5]}")
