"""`cx-pipeline run`."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from cx_pipeline.cli.options import Format, FormatOption, Hours, RequiredSettings, with_shared_options
from cx_pipeline.cli.output import NoticeHandler, notice, print_rows
from cx_pipeline.cli.signals import before_ending
from cx_pipeline.hours import Hour, HourRange, Period
from cx_pipeline.logs import logging_to
from cx_pipeline.settings.model import Settings

if TYPE_CHECKING:
    from cx_pipeline.pipeline.backlog import Backlog, RunOutcome

_MOST_DEFAULT_JOBS = 4
_MOST_PASSES = 6  # to build, rewrite, stage a changing column, and rebuild what is made from each
# A process takes seconds to start.
_HOURS_WORTH_A_PROCESS = 24
_BYTES_WORTH_A_PROCESS = 128 << 20


@with_shared_options
def run(
    *,
    hours: Hours,
    force: Annotated[bool, typer.Option("--force", help="Read every file again, even in built hours.")] = False,
    jobs: Annotated[int | None, typer.Option(min=1, help="Runs at once. Each takes up to 1 GB.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log each stage to stderr.")] = False,
    settings: RequiredSettings,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Build every table for a range of hours; with no range, for the whole archive."""
    from cx_pipeline.pipeline.backlog import find_backlog

    started = time.perf_counter()
    backlog = find_backlog(settings, hours, force)
    for message in backlog.notices:
        notice(message)
    outcomes = execute(settings, hours, backlog, jobs, force, verbose)
    built = [outcome for outcome in outcomes if isinstance(outcome.period, Hour) and not outcome.errors]
    failed = [outcome for outcome in outcomes if outcome.errors]
    rows = [
        (str(outcome.period), "failed" if outcome.errors else "built", outcome.events, round(outcome.seconds, 1))
        for outcome in outcomes
        if isinstance(outcome.period, Hour) or outcome.errors
    ]
    if rows:
        print_rows(["hour", "state", "events", "seconds"], rows, output_format)
    if settings.alerts:
        from cx_pipeline.alerts.sending import send_alerts

        with logging_to(NoticeHandler(verbose)):
            send_alerts(backlog.context, {outcome.period: outcome.errors for outcome in failed})
    for label in built[0].touched if built else ():
        notice(f"Events touched by {label}: {sum(outcome.touched[label] for outcome in built):,}.")
    summary = (
        f"Hours built: {len(built):,}, with {sum(outcome.events for outcome in built):,} events. "
        f"Already built: {len(backlog.built):,}. Failed: {len(failed):,}. Took {time.perf_counter() - started:.1f} s."
    )
    (print if output_format is Format.TABLE else notice)(summary)
    if failed:
        raise typer.Exit(1)


def execute(
    settings: Settings,
    hours: HourRange,
    backlog: "Backlog",
    jobs: int | None = None,
    force: bool = False,
    verbose: bool = False,
) -> list["RunOutcome"]:
    """Builds the backlog, and then whatever that has made stale. Each period's last outcome counts."""
    from cx_pipeline.pipeline.backlog import follow_up

    outcomes: dict[Period, RunOutcome] = {}
    told: set[str] = set()
    failures: Counter[Period] = Counter()
    for number in range(_MOST_PASSES):
        if not backlog.hours and not backlog.days:
            break
        for outcome in _one_pass(settings, backlog, jobs, force and not number, verbose):
            outcomes[outcome.period] = outcome
            failures[outcome.period] += bool(outcome.errors)
            for label, messages in ("Error", outcome.errors), ("Warning", outcome.warnings):
                for line in (f"{label} in {outcome.period}: {message}" for message in messages):
                    if line not in told:
                        told.add(line)
                        notice(line)
        # A table can fail only because its upstream's columns are still changing, so it gets a second try.
        backlog = follow_up(backlog.context, hours).without({period for period, count in failures.items() if count > 1})
    for message in backlog.notices if outcomes else ():
        notice(message)
    return sorted(outcomes.values(), key=lambda outcome: str(outcome.period))


def _one_pass(
    settings: Settings, backlog: "Backlog", jobs: int | None, force: bool, verbose: bool
) -> Iterator["RunOutcome"]:
    """Runs the hours and then the days through Dagster, with a progress bar."""
    workers = jobs or settings.large_hours.workers
    large = backlog.large if workers != 1 else ()
    backlog = backlog.without(large)
    hours, days = backlog.hours, backlog.days
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from cx_pipeline.cli.workers import Workers

    worthwhile = max(len(hours) // _HOURS_WORTH_A_PROCESS, sum(hours.values()) // _BYTES_WORTH_A_PROCESS)
    processes = max(1, min(len(hours), jobs or min(os.cpu_count() or 1, _MOST_DEFAULT_JOBS, worthwhile)))
    share = math.ceil(len(hours) / processes) if processes > 1 else settings.hours_per_run
    hour_ranges = backlog.hour_ranges(min(settings.hours_per_run, share))
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Building", total=len(large) + len(hours) + len(days))
        with before_ending(progress.stop), Workers(settings, processes, force, verbose) as runs:
            for outcome in chain(
                runs.run_in_parts(large, workers), runs.run(hour_ranges), runs.run(backlog.day_ranges())
            ):
                progress.advance(task)
                yield outcome
