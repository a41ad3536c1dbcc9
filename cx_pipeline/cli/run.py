"""`cx-pipeline run`."""

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from cx_pipeline.cli.options import (
    ConfigOption,
    Format,
    FormatOption,
    FromOption,
    LakeOption,
    LastOption,
    SourceOption,
    ToOption,
    chosen_range,
    chosen_settings,
)
from cx_pipeline.cli.output import notice, print_rows
from cx_pipeline.hours import Hour, Period
from cx_pipeline.settings.model import Settings

if TYPE_CHECKING:
    from cx_pipeline.results import RunOutcome

_MOST_DEFAULT_JOBS = 4


def run(
    start: FromOption = None,
    end: ToOption = None,
    last: LastOption = None,
    force: Annotated[bool, typer.Option("--force", help="Read every file again, even in built hours.")] = False,
    jobs: Annotated[int | None, typer.Option(min=1, help="Hours to build at once. Each takes up to 1 GB.")] = None,
    config: ConfigOption = None,
    source: SourceOption = None,
    lake: LakeOption = None,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Build every table for a range of hours; with no range, for the whole archive."""
    hours, settings = chosen_range(start, end, last), chosen_settings(config, source, lake)
    from cx_pipeline.pipeline.backlog import plan_range

    started = time.perf_counter()
    plan = plan_range(settings, hours, force)
    for message in plan.notices:
        notice(message)
    outcomes = execute(settings, plan.hours, plan.days, jobs, force)
    built = [outcome for outcome in outcomes if isinstance(outcome.period, Hour) and not outcome.errors]
    failed = [outcome for outcome in outcomes if outcome.errors]
    rows = [
        (str(outcome.period), "failed" if outcome.errors else "built", outcome.events, round(outcome.seconds, 1))
        for outcome in outcomes
        if isinstance(outcome.period, Hour) or outcome.errors
    ]
    if rows:
        print_rows(["hour", "state", "events", "seconds"], rows, output_format)
    summary = (
        f"Hours built: {len(built):,}, with {sum(outcome.events for outcome in built):,} events. "
        f"Already built: {plan.already_built:,}. Failed: {len(failed):,}. Took {time.perf_counter() - started:.1f} s."
    )
    (print if output_format is Format.TABLE else notice)(summary)
    if failed:
        raise typer.Exit(1)


def execute(
    settings: Settings, hours: Sequence[Period], days: Sequence[Period], jobs: int | None = None, force: bool = False
) -> list["RunOutcome"]:
    """Runs the hours and then the days through Dagster, with a progress bar. Problems are told as they come."""
    if not hours and not days:
        return []
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from cx_pipeline.cli.workers import Workers

    processes = max(1, min(len(hours), jobs or min(os.cpu_count() or 1, _MOST_DEFAULT_JOBS)))
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    outcomes = []
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Building", total=len(hours) + len(days))
        with Workers(settings, processes, force) as workers:
            for outcome in (outcome for periods in (hours, days) for outcome in workers.run(periods)):
                outcomes.append(outcome)
                progress.advance(task)
                for label, messages in ("Error", outcome.errors), ("Warning", outcome.warnings):
                    for message in messages:
                        notice(f"{label} in {outcome.period}: {message}")
    return sorted(outcomes, key=lambda outcome: str(outcome.period))
