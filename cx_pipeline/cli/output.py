"""Prints rows to stdout and notices to stderr. Log text stays text in every format."""

import csv
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import chain, islice
from typing import TYPE_CHECKING

import msgspec
from rich.cells import cell_len

from cx_pipeline.cli.options import Format
from cx_pipeline.hours import HourRange
from cx_pipeline.plain_text import for_json_line, for_spreadsheet, for_terminal
from cx_pipeline.settings.model import Settings

if TYPE_CHECKING:
    from cx_pipeline.query.gaps import CoverageCheck

_WIDEST_PADDING = 100
_encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode


def notice(message: str) -> None:
    print("\n".join(map(for_terminal, message.split("\n"))), file=sys.stderr)


class NoticeHandler(logging.Handler):
    """Shows our log on stderr: its warnings, and with `verbose` each stage too."""

    def __init__(self, verbose: bool) -> None:
        super().__init__(logging.INFO if verbose else logging.WARNING)
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        notice(self.format(record))


def print_rows(
    columns: Sequence[str], rows: Iterable[Sequence[object]], output_format: Format, rows_that_set_widths: int = 1000
) -> None:
    """Streams: no format holds all the rows at once."""
    if output_format is Format.JSON:
        for row in rows:
            print_json(dict(zip(columns, row, strict=True)))
    elif output_format is Format.CSV:
        _print_csv(columns, rows)
    else:
        _print_table(columns, rows, rows_that_set_widths)


def print_json(value: object) -> None:
    print(for_json_line(_encode(value).decode()))


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return _encode(value).decode() if isinstance(value, bool | list | dict | tuple) else str(value)


class _LineFeedOutput:
    def write(self, row: str) -> None:
        sys.stdout.write(row.removesuffix("\r\n") + "\n")


def _print_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    shown = for_terminal if sys.stdout.isatty() else str
    # The writer quotes only the line breaks that are in its terminator, so it is given both.
    csv.writer(_LineFeedOutput(), lineterminator="\r\n").writerows(
        [shown(for_spreadsheet(value) if isinstance(value, str) else _text(value)) for value in row]
        for row in chain([columns], rows)
    )


def _print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], rows_that_set_widths: int) -> None:
    """Never cuts a value: a long one pushes the rest of its row aside."""
    remaining = iter(rows)
    first = [columns, *islice(remaining, rows_that_set_widths)]
    by_column = list(zip(*first, strict=True))
    widths = [min(_WIDEST_PADDING, max(cell_len(for_terminal(_text(v))) for v in values)) for values in by_column]
    numeric = [any(type(value) in (int, float) for value in values) for values in by_column]

    def padded(value: object, width: int, to_the_right: bool) -> str:
        text = for_terminal(_text(value))
        padding = " " * (width - cell_len(text))
        return padding + text if to_the_right else text + padding

    for row in chain([columns, ["-" * width for width in widths]], first[1:], remaining):
        print("  ".join(map(padded, row, widths, numeric)).rstrip())


@contextmanager
def reporting_gaps(settings: Settings, hours: HourRange, teams: Sequence[str]) -> Iterator["CoverageCheck"]:
    """Gives a query its scope, then prints what the answer may be missing, where long output cannot hide it."""
    from cx_pipeline.query.gaps import CoverageCheck
    from cx_pipeline.query.scope import Scope

    check = CoverageCheck(Scope(settings, hours, teams))
    try:
        yield check
    finally:
        for line in check.coverage.notices():
            notice(line)
