"""`cx-pipeline status`."""

from collections import Counter
from itertools import groupby
from typing import TYPE_CHECKING

import typer
from rich.filesize import decimal as readable_size

from cx_pipeline.cli.options import (
    Format,
    FormatOption,
    RequiredSettings,
    UnparsedHours,
    chosen_range,
    with_shared_options,
)
from cx_pipeline.cli.output import notice, print_rows
from cx_pipeline.plain_text import for_terminal

if TYPE_CHECKING:
    from cx_pipeline.query.status import Status

_MARKS = {
    "built": "#",
    "stale": "S",
    "missing": "M",
    "unreadable": "!",
    "damaged": "D",
    "waiting": "w",
    "expired": "x",
    "empty": ".",
}
_MOST_REASONS = 30


@with_shared_options
def status(
    *,
    unparsed_hours: UnparsedHours,
    settings: RequiredSettings,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Show each hour as built, stale, missing, unreadable, damaged or expired.

    Exits with 1 when anything is behind or, with --last, when no file has arrived for max_silence.
    """
    from cx_pipeline.pipeline.silence import read_silence
    from cx_pipeline.query.status import read_status
    from cx_pipeline.run_context import RunContext

    found = read_status(settings, chosen_range(*unparsed_hours), find_lost=True)
    if output_format is Format.TABLE:
        _print_grid(found)
        _print_reasons(found)
    else:
        rows = (
            (str(row.period), row.state, row.reason, row.files, row.bytes_to_read, row.bytes_to_rewrite)
            for row in found.rows
        )
        print_rows(["hour", "state", "reason", "files", "bytes_to_read", "bytes_to_rewrite"], rows, output_format)
    silence = read_silence(RunContext(settings)) if unparsed_hours.last else None
    for line in (*found.notices, *(silence.notices() if silence else ())):
        notice(line)
    if found.behind or (silence and silence.is_total):
        raise typer.Exit(1)


def _print_grid(found: "Status") -> None:
    states = {row.period: row.state for row in found.hours}
    print("UTC       ", *(f"{hour:02}" for hour in range(24)))
    for day in sorted({row.period.hours[0].day for row in found.hours}):
        marks = (_MARKS[states.get(hour, "empty")] if hour in found.range else " " for hour in day.hours)
        print(day, *(f"{mark:>2}" for mark in marks))
    counts = Counter(states.values())
    print()
    print(
        "  ".join(
            f"{mark} {state}" + (f": {counts[state]:,}" if counts[state] else "") for state, mark in _MARKS.items()
        )
    )


def _print_reasons(found: "Status") -> None:
    runs = [list(rows) for _, rows in groupby(found.rows, key=lambda row: (row.state, row.reason))]
    explained = [rows for rows in runs if rows[0].reason]
    for first, *others in explained[-_MOST_REASONS:]:
        span = f"{first.period} to {others[-1].period}" if others else str(first.period)
        print(for_terminal(f"{span}: {first.state}: {first.reason}"))
    if len(explained) > _MOST_REASONS:
        print(f"Those are the latest {_MOST_REASONS} of {len(explained):,}. --format csv lists every hour.")
    left = f"Left to read: {readable_size(sum(row.bytes_to_read for row in found.rows))}."
    if to_rewrite := sum(row.bytes_to_rewrite for row in found.rows):
        left += f" Left to rewrite: {readable_size(to_rewrite)}."
    print(left + (" `cx-pipeline run` builds what is behind." if found.behind else ""))
