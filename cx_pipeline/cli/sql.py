"""`cx-pipeline sql`."""

from threading import Thread
from typing import Annotated

import typer

from cx_pipeline.cli.options import Format, FormatOption, Hours, RequiredSettings, Teams, with_shared_options
from cx_pipeline.cli.output import notice, print_rows, reporting_gaps


@with_shared_options
def sql(
    *,
    query: Annotated[str, typer.Argument(help="DuckDB SQL. Of several statements, the last one's rows are printed.")],
    hours: Hours,
    teams: Teams,
    settings: RequiredSettings,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Query the lake's tables, and the archive itself as `raw`, in UTC."""
    from cx_pipeline.fields.dialect import tree

    Thread(target=tree.cursor).start()  # DuckDB starts on another core, while this one imports the rest
    from cx_pipeline.query.sql import run_sql

    with reporting_gaps(settings, hours, teams) as check, run_sql(check.scope, query) as answer:
        if answer.columns:
            print_rows(answer.columns, answer.rows(), output_format)
        for line in answer.notices:
            notice(line)
