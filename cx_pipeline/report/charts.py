"""Works out the bars of the report's charts. The page draws them as SVG that stretches to any width."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import polars as pl

from cx_pipeline.hours import Hour, parse_hour
from cx_pipeline.pipeline.status import State
from cx_pipeline.query.status import StatusRow

SEVERITY_COLOURS = {
    "Critical": "#7f1d1d",
    "Error": "#dc2626",
    "Warning": "#f59e0b",
    "Info": "#7aa7e0",
    "Verbose": "#a5d8d0",
    "Debug": "#cbd5e1",
    "Other": "#b9a7d9",
}
_ERROR_COLOURS = {"Spike": "#dc2626", "Errors": "#64748b"}

_MOST_STEPS = 168
_MOST_LABELS = 4
_LEAST_HEIGHT = 0.015  # so that one event still shows


class Bar(NamedTuple):
    step: int
    bottom: float
    height: float
    """Both as shares of the chart's."""
    colour: str
    label: str


class Mark(NamedTuple):
    """Over a step whose bars may be missing or too low."""

    step: int
    state: str
    label: str


@dataclass(frozen=True)
class Chart:
    top: int
    bars: list[Bar]
    marks: list[Mark]


class Timeline:
    """The charts' time axis: hours or, over a long range, steps of several."""

    def __init__(self, first: Hour, last: Hour) -> None:
        self._first, self._is_one_day = first, first.day == last.day
        self.step_hours = max(1, ceil((last - first + 1) / _MOST_STEPS))
        self.steps = max(1, ceil((last - first + 1) / self.step_hours))

    @property
    def labels(self) -> list[tuple[float, str]]:
        """Each with its place, as a share of the width."""
        every, form = ceil(self.steps / _MOST_LABELS), "%H:%M" if self._is_one_day else "%m-%d %H:%M"
        steps = range(0, self.steps - every // 2, every)
        return [(step / self.steps, f"{self._start(step).start:{form}}") for step in steps]

    def severities(self, counts: pl.DataFrame, gaps: Iterable[StatusRow]) -> Chart:
        rows = counts.select("hour", "severity", "events").iter_rows()
        named = ((hour, name if name in SEVERITY_COLOURS else "Other", count) for hour, name, count in rows)
        return self._stacked(named, SEVERITY_COLOURS, gaps)

    def errors(self, counts: pl.DataFrame, spikes: Collection[str], gaps: Iterable[StatusRow]) -> Chart:
        """Of one application, with the hours of its spikes."""
        rows = counts.select("hour", "errors").iter_rows()
        return self._stacked(
            ((hour, "Spike" if hour in spikes else "Errors", n) for hour, n in rows), _ERROR_COLOURS, gaps
        )

    def _stacked(
        self, counts: Iterable[tuple[str, str, int]], colours: Mapping[str, str], gaps: Iterable[StatusRow]
    ) -> Chart:
        totals: dict[int, Counter[str]] = defaultdict(Counter)
        for hour, name, count in counts:
            totals[self._step(parse_hour(hour))][name] += count
        top, bars = max((its.total() for its in totals.values()), default=0), []
        for step, its in sorted(totals.items()):
            bottom = 0.0
            for name in filter(its.get, colours):
                height = max(_LEAST_HEIGHT, its[name] / top)
                bars.append(Bar(step, bottom, height, colours[name], f"{name}, {self._start(step)}: {its[name]:,}"))
                bottom += height
        # In a step of several hours, one that is behind counts for more than one that is empty.
        worst_last = sorted(gaps, key=lambda row: row.state != State.EMPTY)
        marked = {self._step(row.period.hours[0]): row for row in worst_last}
        marks = [
            Mark(step, row.state, f"{row.period} {'has no events' if row.state == State.EMPTY else f'is {row.state}'}")
            for step, row in sorted(marked.items())
        ]
        return Chart(top, bars, marks)

    def _step(self, hour: Hour) -> int:
        return (hour - self._first) // self.step_hours

    def _start(self, step: int) -> Hour:
        return self._first + step * self.step_hours
