"""Sums a day's hourly severity counts for each application."""

import polars as pl

from cx_pipeline.fields.fixed_columns import ERRORS


def error_counts() -> dict[str, pl.Expr]:
    """Measures over rows of `severity_by_application`."""
    events = pl.col("events")
    errors = events.filter(pl.col("severity").is_in(ERRORS)).sum()
    return {"events": events.sum(), "errors": errors, "error_rate": errors / events.sum()}


def daily_summary(severities: pl.LazyFrame, built_hours: int) -> pl.LazyFrame:
    return (
        severities.group_by("applicationname")
        .agg(
            **error_counts(),
            warnings=pl.col("events").filter(severity="Warning").sum(),
            payload_bytes=pl.sum("payload_bytes"),
            hours_with_events=pl.n_unique("hr").cast(pl.Int64),
        )
        .with_columns(hours_covered=pl.lit(built_hours, pl.Int64))
        .sort("applicationname")
    )
