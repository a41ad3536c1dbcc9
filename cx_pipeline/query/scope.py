"""The part of the lake that a question is about."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import polars as pl

from cx_pipeline.hours import Hour, HourRange, is_expired
from cx_pipeline.lake.read import Selection, read_table
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.model import Settings

Result = TypeVar("Result")


@dataclass(frozen=True)
class Scope:
    settings: Settings
    hours: HourRange = field(default_factory=HourRange)
    teams: Sequence[str] = ()
    """None named means all."""
    tables_read: set[str] = field(default_factory=set, compare=False)
    """The lake's tables that a query has named so far, for the notices that follow its answer."""
    opened: RunContext | None = field(default=None, compare=False)
    """Of a run or another scope that has the tables open already."""

    @cached_property
    def context(self) -> RunContext:
        return self.opened or RunContext(self.settings)

    def expected_hours(self, known: Collection[Hour]) -> list[Hour]:
        """Those in range from the `start` setting until now. An open end stops where the known hours do."""
        first, last = self.hours.first or min(known, default=None), self.hours.last or max(known, default=None)
        if first is None or last is None:
            return []
        hours = HourRange(max(first, self.settings.first_day.hours[0]), min(last, Hour.running()))
        return [hour for hour in hours if not is_expired(hour, self.settings.retention)]

    def read(self, table: str, read: Callable[[Selection], Result]) -> Result:
        return read_table(self.context.lake.table(table), self.hours, read, self.teams)

    def collect(self, table: str, query: Callable[[pl.LazyFrame], pl.LazyFrame]) -> pl.DataFrame:
        return self.read(table, lambda selection: query(selection.rows).collect(engine="streaming"))
