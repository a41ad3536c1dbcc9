"""Plain UTC hours and days. Team is a folder and a column, not a dimension."""

import dagster as dg

from cx_pipeline.settings.model import Settings


def hourly_partitions(settings: Settings) -> dg.HourlyPartitionsDefinition:
    """Up to and including the running hour."""
    return dg.HourlyPartitionsDefinition(start_date=settings.first_day.hours[0].partition_key, end_offset=1)


def daily_partitions(settings: Settings) -> dg.DailyPartitionsDefinition:
    return dg.DailyPartitionsDefinition(start_date=settings.first_day.partition_key, end_offset=1)
