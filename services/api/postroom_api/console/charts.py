"""Lays out bar charts. Positions are percentages, so that a chart fits any width and its text keeps its size."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from postroom_core.admin.statistics import Count

_BAR_SHARE_OF_SLOT = 0.72
_MIN_HEIGHT_PERCENT = 1.0


@dataclass(frozen=True, slots=True)
class Bar:
    name: str
    count: int
    left: float
    height: float


@dataclass(frozen=True, slots=True)
class Chart:
    summary: str
    top: int
    slot: float
    """The width of one bar together with its gaps."""
    width: float
    bars: list[Bar]
    ticks: list[tuple[float, str]]


def _round_top(highest: int) -> int:
    """Returns the top of the axis: a round, even number that is at least `highest`."""
    return next(top for power in count() for step in (2, 4, 6, 8, 10) if (top := step * int(10**power)) >= highest)


def _chart(counts: Sequence[Count], name_format: str, ticks: Sequence[tuple[float, str]]) -> Chart:
    peak = max(counts, key=lambda one: one.count)
    top, slot = _round_top(peak.count), 100 / len(counts)
    summary = f"{sum(one.count for one in counts):,} since {counts[0].start:{name_format}} UTC"
    if peak.count:
        summary += f"; the most, {peak.count:,}, on {peak.start:{name_format}}"
    bars = [
        Bar(
            f"{one.start:{name_format}}",
            one.count,
            index * slot,
            max(100 * one.count / top, _MIN_HEIGHT_PERCENT) if one.count else 0,
        )
        for index, one in enumerate(counts)
    ]
    return Chart(
        summary, top, slot, slot * _BAR_SHARE_OF_SLOT, bars, [((at + 0.5) * slot, label) for at, label in ticks]
    )


def hourly_chart(counts: Sequence[Count]) -> Chart:
    every, label = (4, "%H:%M") if len(counts) <= 24 else (24, "%-d %b")
    ticks = [(index, f"{one.start:{label}}") for index, one in enumerate(counts) if one.start.hour % every == 0]
    return _chart(counts, "%-d %b, %H:%M", ticks)


def daily_chart(counts: Sequence[Count]) -> Chart:
    ticks = [(index, f"{one.start:%-d %b}") for index, one in enumerate(counts) if index % 4 == 0]
    return _chart(counts, "%-d %b", ticks)
