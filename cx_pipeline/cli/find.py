"""`cx-pipeline find` and `cx-pipeline search`."""

import re
import select
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from typing import TYPE_CHECKING, Annotated, NamedTuple

import msgspec
import typer

from cx_pipeline.cli.options import Format, FormatOption, Hours, MadeBy, RequiredSettings, Teams, with_shared_options
from cx_pipeline.cli.output import notice, print_rows, reporting_gaps
from cx_pipeline.errors import UsageError

if TYPE_CHECKING:
    import polars as pl

    from cx_pipeline.lake.read import Selection
    from cx_pipeline.query.scope import Scope
    from cx_pipeline.query.search.conditions import Condition

_OPERATOR = re.compile(r"(^|\s)(AND|OR|NOT|&&|\|\|)\s|^(severity|_exists_):")
_FIELD_OR_WILDCARD = re.compile(r"(^|[\s(])[A-Za-z_][\w.]*:[^\s/:]|\*")
_LOWER_CASE_OPERATOR = re.compile(r'"[^"]*"|\s(and|or|not)\s')


class _Printing(NamedTuple):
    limit: Annotated[int | None, typer.Option(min=1, max=10**15, help="Print only the earliest matches.")] = None
    context: Annotated[
        int,
        typer.Option("--context", "-C", min=0, max=10**6, help="Also print this many events before and after each."),
    ] = 0
    by: Annotated[
        str | None,
        typer.Option(metavar="FIELD", help="What those share with it, such as pod. Default: the application."),
    ] = None
    output_format: FormatOption = Format.JSON


Printing = Annotated[_Printing, MadeBy(_Printing)]


@with_shared_options
def find(
    *,
    value: Annotated[str, typer.Argument(help="A whole token: a trace id, an address, a word or a phrase.")],
    ignore_case: Annotated[bool, typer.Option("--ignore-case", "-i", help="Match in any letter case.")] = False,
    printing: Printing,
    hours: Hours,
    teams: Teams,
    settings: RequiredSettings,
) -> None:
    """Print every event that holds the value, in time order, as nested JSON."""
    from cx_pipeline.query.search.conditions import Anywhere
    from cx_pipeline.query.search.tokens import Token

    condition = Anywhere(Token(value, ignore_case=ignore_case))
    with reporting_gaps(settings, hours, teams) as check:
        if _print_events(check.scope, lambda _: condition, printing):
            return
        notice(f"No event in range holds {value!r} as a whole token.")
        if _OPERATOR.search(value) or _FIELD_OR_WILDCARD.search(value):
            notice(f"That looks like a query. Use: cx-pipeline search {shlex.quote(value)}")
        if _OPERATOR.search(value):
            raise typer.Exit(1)


@with_shared_options
def search(
    *,
    query: Annotated[str, typer.Argument(help="Lucene, such as 'severity:error AND redis*'.")],
    printing: Printing,
    hours: Hours,
    teams: Teams,
    settings: RequiredSettings,
) -> None:
    """Print every event that meets a Lucene query, in time order, as nested JSON."""
    from cx_pipeline.query.search.lucene import parse_query

    condition_for = parse_query(query)
    if word := next(filter(None, _LOWER_CASE_OPERATOR.findall(query)), None):
        notice(f"{word!r} is searched for as a word. The operator is written {word.upper()}.")
    with reporting_gaps(settings, hours, teams) as check:
        if not _print_events(check.scope, condition_for, printing):
            notice("No event in range meets the query.")


def _print_events(scope: "Scope", condition_for: Callable[["Selection"], "Condition"], printing: _Printing) -> bool:
    """False if there are none."""
    from cx_pipeline.query.search.context import MATCH, with_context
    from cx_pipeline.query.search.events import find_events
    from cx_pipeline.query.search.nested import COLUMNS, JSON_COLUMNS

    if printing.by and not printing.context:
        raise UsageError("--by says which events are a match's context. Give their number with --context.")
    columns = [*COLUMNS, MATCH] if printing.context else COLUMNS
    nested = [printing.output_format is Format.JSON and name in JSON_COLUMNS for name in columns]
    with closing(find_events(scope, condition_for, printing.limit)) as matches:
        frames: Iterable[pl.DataFrame] = matches
        if printing.context:
            frames = with_context(scope, matches, condition_for, printing.by or "applicationname", printing.context)
        rows = (
            [msgspec.Raw(cell) if is_json and cell else cell for cell, is_json in zip(row, nested, strict=True)]
            for frame in _while_read(frames)
            for row in frame.iter_rows()
        )
        if first := next(rows, None):
            print_rows(columns, chain([first], rows), printing.output_format, rows_that_set_widths=1)
        return first is not None


def _while_read(frames: Iterable["pl.DataFrame"]) -> Iterator["pl.DataFrame"]:
    """A search that prints nothing more would never learn that its reader, such as `head`, has gone."""
    stdout = select.poll()
    with suppress(OSError):  # it is no file
        stdout.register(sys.stdout, select.POLLERR)
    for frame in frames:
        yield frame
        sys.stdout.flush()
        if stdout.poll(0):
            raise typer.Exit
