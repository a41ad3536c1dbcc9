"""`cx-pipeline find`."""

from itertools import chain
from typing import Annotated

import msgspec
import typer

from cx_pipeline.cli.options import Format, FormatOption, Hours, RequiredSettings, Teams, with_shared_options
from cx_pipeline.cli.output import notice, print_rows, reporting_gaps


@with_shared_options
def find(
    *,
    value: Annotated[str, typer.Argument(help="A whole token: a trace id, an address, a word or a phrase.")],
    ignore_case: Annotated[bool, typer.Option("--ignore-case", "-i", help="Match in any letter case.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, max=10**15, help="Print only the earliest events.")] = None,
    hours: Hours,
    teams: Teams,
    settings: RequiredSettings,
    output_format: FormatOption = Format.JSON,
) -> None:
    """Print every event that holds the value, in time order, as nested JSON."""
    from cx_pipeline.query.find import JSON_COLUMNS, find_events
    from cx_pipeline.query.token_match import Token

    token = Token(value, ignore_case=ignore_case)
    with reporting_gaps(settings, hours, teams) as check, find_events(check.scope, token, limit) as answer:
        nested = [output_format is Format.JSON and name in JSON_COLUMNS for name in answer.columns]
        rows = (
            [msgspec.Raw(cell) if is_json and cell else cell for cell, is_json in zip(row, nested, strict=True)]
            for row in answer.rows()
        )
        if first := next(rows, None):
            print_rows(answer.columns, chain([first], rows), output_format)
        else:
            notice(f"No event in range holds {value!r} as a whole token.")
