"""Measures JSON text without building its values, which can take 30 times the memory of the text."""

import re
from functools import cache

from postroom_core.runtime.pacer import Steps

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
# This pattern stops after 4,096 pieces, so that one match never takes long.
_UP_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|%b|\{\}|\[\]){0,4096}+' % _STRING, re.DOTALL)
_SCALAR = re.compile(rb'%b|[^"\[\]{},\s]*+' % _STRING, re.DOTALL)


@cache
def _values(count: int) -> re.Pattern[bytes]:
    # Every value but the outermost follows a comma or an opening bracket. At most two strings, a name and a value,
    # lie between those. A text with more is not JSON, and a parser stops there too.
    plain = rb'[^",\[{]*+'
    return re.compile(rb"(?:%b(?:%b%b){0,2}+[,\[{]){%d}+" % (plain, _STRING, plain, count), re.DOTALL)


def has_more_values_than(limit: int, json: bytes) -> bool:
    """Objects and lists count as values too, and empty ones count twice."""
    if len(json) < limit or sum(map(json.count, (b",", b"[", b"{"))) < limit:
        return False
    # Python's parser reads text with these zero bytes as UTF-16 or UTF-32, in which the pattern cannot find strings.
    return b"\0" in json[:8] or _values(limit).match(json) is not None


def end_of_value(json: bytes, start: int) -> Steps[int | None]:
    """Finds the end of the value at `start` from its quotes and brackets alone. Returns None if it has no end."""
    if not json.startswith((b"[", b"{"), start):
        scalar = _SCALAR.match(json, start)
        return scalar.end() if scalar and scalar.end() > start else None
    depth, position, pause_at = 1, start + 1, start + 4096
    while depth:
        skipped = _UP_TO_BRACKET.match(json, position)
        end = skipped.end() if skipped else position
        if bracket := json[end : end + 1] in (b"[", b"{", b"]", b"}"):
            depth += 1 if json[end] in b"[{" else -1
        elif end == position:
            return None
        position = end + bracket
        if position > pause_at:
            pause_at = position + 4096
            yield
    return position
