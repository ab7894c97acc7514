"""Formats numbers, dates and times for a locale."""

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
def _babel_locale(locale: str) -> Locale:
    for candidate in fallbacks(locale):
        try:
            return Locale.parse(candidate, sep="-")
        except (UnknownLocaleError, ValueError):
            continue
    return Locale("en")


@lru_cache(maxsize=1024)
def _pattern(locale: str, percent: bool, decimals: int | None) -> NumberPattern:
    babel_locale = _babel_locale(locale)
    pattern = parse_pattern((babel_locale.percent_formats if percent else babel_locale.decimal_formats)[None].pattern)
    if decimals is not None:
        pattern.frac_prec = (decimals, decimals)
    return pattern


def number_text(number: Decimal, variable: Variable, currency: str | None, locale: str) -> str:
    with localcontext(_ARITHMETIC):
        if currency:
            return format_currency(number, currency, locale=_babel_locale(locale))
        pattern = _pattern(locale, variable.format is Format.PERCENT, variable.decimals)
        return str(pattern.apply(number, _babel_locale(locale), decimal_quantization=variable.decimals is not None))


def date_text(day: date, variable: Variable, locale: str) -> str:
    return format_date(day, variable.format or Format.LONG, _babel_locale(locale))


def date_time_text(moment: datetime, variable: Variable, locale: str) -> str:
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
