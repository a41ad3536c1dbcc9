"""`cx-pipeline fields`."""

from typing import Annotated

import typer

from cx_pipeline.cli.options import Format, FormatOption, Hours, RequiredSettings, Teams, with_shared_options
from cx_pipeline.cli.output import print_rows, reporting_gaps


@with_shared_options
def fields(
    *,
    pattern: Annotated[str, typer.Argument(help="Part of a path or column, or a whole one with * and ?.")] = "",
    each_key: Annotated[bool, typer.Option("--each-key", help="List keys that are ids, instead of one `.*`.")] = False,
    hours: Hours,
    teams: Teams,
    settings: RequiredSettings,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """List the fields: path, column, kind, applications, first seen, share of events and conflicts."""
    from cx_pipeline.query.fields import list_fields

    with reporting_gaps(settings, hours, teams) as check:
        found = list_fields(check.scope, pattern, fold_ids=not each_key)
        print_rows(found.columns, found.iter_rows(), output_format)
