"""A table as a Polars LazyFrame."""

import logging
from collections.abc import Collection

import polars as pl

from cx_pipeline.errors import LakeError, did_you_mean
from cx_pipeline.hours import HourRange, PeriodLike
from cx_pipeline.lake.read import has_hours_in_days, has_times, is_in_hours, is_in_time, select
from cx_pipeline.query.gaps import removed_table_notices
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.model import Settings

_log = logging.getLogger(__name__)


def scan(
    settings: Settings,
    table: str,
    start: PeriodLike | None = None,
    end: PeriodLike | None = None,
    *,
    teams: Collection[str] = (),
) -> pl.LazyFrame:
    """The table's rows from `start` to `end`, which are inclusive UTC hours, days, or times in ISO text.

    The frame names the files of this moment. If one of its hours is rebuilt before it is collected, scan again.
    """
    hours, lake = HourRange.between(start, end), RunContext(settings).lake
    if (names := lake.table_names()) and table not in names:
        raise LakeError(f"The lake at {settings.lake} has no table {table!r}.{did_you_mean(table, names)}")
    for notice in removed_table_notices(settings, {table}.intersection(names)):
        _log.warning(notice)
    selection = select(lake.table(table), hours, teams)
    rows = selection.rows_with(selection.resolver.shown_names(settings.columns))
    if has_hours_in_days(selection.snapshot):
        return rows.filter(is_in_hours(hours))
    return rows.filter(is_in_time(hours)) if (hours.since or hours.until) and has_times(selection.snapshot) else rows
