"""Plain UTC hours and days. Team is a folder and a column, not a dimension."""

import dagster as dg

from cx_pipeline.hours import Day
from cx_pipeline.pipeline.backlog import first_day_with_data
from cx_pipeline.settings.model import Settings


def first_day(settings: Settings) -> Day:
    """`start`, or else the day before the first data, which leaves room for late files."""
    if settings.start or (found := first_day_with_data(settings)) is None:
        return settings.first_day
    return max(settings.first_day, (found.hours[0] + -1).day)


def hourly_partitions(settings: Settings) -> dg.HourlyPartitionsDefinition:
    """Up to and including the running hour."""
    return dg.HourlyPartitionsDefinition(start_date=first_day(settings).hours[0].partition_key, end_offset=1)


def daily_partitions(settings: Settings) -> dg.DailyPartitionsDefinition:
    return dg.DailyPartitionsDefinition(start_date=first_day(settings).partition_key, end_offset=1)
