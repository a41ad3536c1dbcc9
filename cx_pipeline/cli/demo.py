"""`cx-pipeline demo`."""

import os
from pathlib import Path

import typer

from cx_pipeline.cli.options import Format, FormatOption
from cx_pipeline.cli.output import notice, print_rows
from cx_pipeline.cli.run import execute
from cx_pipeline.hours import Hour
from cx_pipeline.settings.loading import DEMO_FOLDER, demo_settings
from cx_pipeline.storage import open_store


def demo(output_format: FormatOption = Format.TABLE) -> None:
    """Write a sample archive in .cx_demo, build it through Dagster, and print severity per application."""
    import polars as pl

    from cx_pipeline.builds.tables import derivations
    from cx_pipeline.cli.workers import LOCAL_DAGSTER_HOME
    from cx_pipeline.demo.archive import write_sample
    from cx_pipeline.demo.events import TRACE_ID
    from cx_pipeline.flatten.schema import SEVERITIES
    from cx_pipeline.query.scan import scan

    settings = demo_settings(Path(DEMO_FOLDER))
    hours = write_sample(open_store(str(settings.source)), Hour.running() + -1)
    notice(f"A sample archive from {hours[0]} to {hours[-1]} is in {DEMO_FOLDER}/archive. Building it through Dagster.")
    if not os.environ.get("DAGSTER_HOME") and not LOCAL_DAGSTER_HOME.exists():
        open_store(str(LOCAL_DAGSTER_HOME)).write("dagster.yaml", b"telemetry: {enabled: false}\n")
    days = sorted({hour.day for hour in hours}) if any(table.daily for table in derivations(settings)) else []
    if any(outcome.errors for outcome in execute(settings, hours, days)):
        raise typer.Exit(1)

    counts = (
        scan(settings, "severity_by_application", hours[0], hours[-1])
        .group_by("applicationname")
        .agg(pl.col("events").filter(severity=severity).sum().alias(severity) for severity in SEVERITIES)
        .sort("applicationname")
        .collect()
    )
    print_rows(counts.columns, counts.iter_rows(), output_format)
    notice(
        f"\nThe tables are in {DEMO_FOLDER}/lake. Try `make ui`, `cx-pipeline report` or `cx-pipeline find {TRACE_ID}`."
    )
