"""`cx-pipeline sql`."""

from typing import Annotated

import typer

from cx_pipeline.cli import options
from cx_pipeline.cli.output import print_rows, reporting_gaps


def sql(
    query: Annotated[str, typer.Argument(help="DuckDB SQL. Of several statements, the last one's rows are printed.")],
    start: options.FromOption = None,
    end: options.ToOption = None,
    last: options.LastOption = None,
    team: options.TeamOption = None,
    config: options.ConfigOption = None,
    source: options.SourceOption = None,
    lake: options.LakeOption = None,
    output_format: options.FormatOption = options.Format.TABLE,
) -> None:
    """Query the lake's tables, and the archive itself as `raw`, in UTC."""
    hours, settings = options.chosen_range(start, end, last), options.chosen_settings(config, source, lake)
    from cx_pipeline.query.sql import run_sql

    with reporting_gaps(settings, hours, team) as check, run_sql(check.scope, query) as answer:
        if answer.columns:
            print_rows(answer.columns, answer.rows(), output_format)
