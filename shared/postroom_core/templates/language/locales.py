"""Parses language tags, and chooses the translation for one."""

import re
from collections.abc import Container
from functools import lru_cache

_TAG = re.compile(r"([a-z]{2,3})(?:-([a-z]{4}))?(?:-([a-z]{2}|[0-9]{3}))?(?:-[a-z0-9]{1,8})*")
LOCALE_RULE = "must be a language tag such as fr or fr-CA"


@lru_cache(maxsize=1024)
def normalize_locale(tag: str) -> str:
    """Normalises a tag, so that `FR_ca` becomes `fr-CA`. Variants and extensions are dropped."""
    if not (match := _TAG.fullmatch(tag.strip().lower().replace("_", "-"))):
        raise ValueError(LOCALE_RULE)
    language, script, region = match.groups("")
    return "-".join(filter(None, (language, script.title(), region.upper())))


def fallbacks(locale: str) -> list[str]:
    """Returns the tag and its shorter forms, such as `fr-CA` and then `fr`."""
    parts = locale.split("-")
    return ["-".join(parts[:length]) for length in range(len(parts), 0, -1)]


def best_locale(wanted: str, offered: Container[str], default: str) -> str:
    """Returns the closest offered locale, or else the empty locale if it is offered, or else `default`."""
    return next((candidate for candidate in (*fallbacks(wanted), "") if candidate in offered), default)


def language_of(locale: str) -> str:
    return locale.partition("-")[0]
