"""`cx-pipeline demo`."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import typer

from cx_pipeline.cli.options import Format, FormatOption
from cx_pipeline.cli.output import notice, print_rows
from cx_pipeline.cli.run import execute
from cx_pipeline.hours import Hour, HourRange
from cx_pipeline.settings.loading import DEMO_FOLDER, demo_settings
from cx_pipeline.storage import open_store


def demo(output_format: FormatOption = Format.TABLE) -> None:
    """Write a sample archive in .cx_demo, build it through Dagster, and print severity per application."""
    import polars as pl

    from cx_pipeline.cli.workers import DEMO_DAGSTER_HOME
    from cx_pipeline.demo.archive import TRACE_ID, write_sample
    from cx_pipeline.fields.fixed_columns import SEVERITIES
    from cx_pipeline.pipeline.backlog import find_backlog
    from cx_pipeline.query.scan import scan

    hours = write_sample(open_store(str(demo_settings(Path(DEMO_FOLDER)).source)), Hour.running() + -1)
    settings = demo_settings(Path(DEMO_FOLDER))  # only now is the first day known
    notice(f"A sample archive from {hours[0]} to {hours[-1]} is in {DEMO_FOLDER}/archive. Building it through Dagster.")
    if not os.environ.get("DAGSTER_HOME") and not DEMO_DAGSTER_HOME.exists():
        open_store(str(DEMO_DAGSTER_HOME)).write("dagster.yaml", b"telemetry: {enabled: false}\n")
    if any(
        outcome.errors for outcome in execute(settings, HourRange(), find_backlog(settings, HourRange(), force=False))
    ):
        raise typer.Exit(1)

    counts = (
        scan(settings, "severity_by_application", hours[0], hours[-1])
        .group_by("applicationname")
        .agg(pl.col("events").filter(severity=severity).sum().alias(severity) for severity in SEVERITIES)
        .sort("applicationname")
        .collect()
    )
    print_rows(counts.columns, counts.iter_rows(), output_format)
    notice(f"\nThe tables are in {DEMO_FOLDER}/lake. Try:")
    for command in _next_commands(TRACE_ID):
        notice(f"  {command}")


def _next_commands(trace_id: str) -> list[str]:
    """As they must be typed here: `make demo` activates no environment, and an installed package has no Makefile."""
    from cx_pipeline.cli.workers import DEMO_DAGSTER_HOME

    folder = Path() if shutil.which("cx-pipeline") else Path(sys.argv[0]).parent
    program, dagster = (shlex.quote(str(folder / name)) for name in ("cx-pipeline", "dagster"))
    home = shlex.quote(str(os.environ.get("DAGSTER_HOME") or DEMO_DAGSTER_HOME.absolute()))
    in_checkout = Path("Makefile").exists() and Path("cx_pipeline").is_dir()
    ui = "make ui" if in_checkout else f"DAGSTER_HOME={home} {dagster} dev -m cx_pipeline.definitions"
    return [ui, f"{program} report", f"{program} find {trace_id}"]
