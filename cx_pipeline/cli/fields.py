"""`cx-pipeline fields`."""

from typing import Annotated

import typer

from cx_pipeline.cli import options
from cx_pipeline.cli.output import print_rows, reporting_gaps


def fields(
    pattern: Annotated[str, typer.Argument(help="Part of a path or column, or a whole one with * and ?.")] = "",
    each_key: Annotated[bool, typer.Option("--each-key", help="List keys that are ids, instead of one `.*`.")] = False,
    start: options.FromOption = None,
    end: options.ToOption = None,
    last: options.LastOption = None,
    team: options.TeamOption = None,
    config: options.ConfigOption = None,
    source: options.SourceOption = None,
    lake: options.LakeOption = None,
    output_format: options.FormatOption = options.Format.TABLE,
) -> None:
    """List the fields: path, column, kind, applications, first seen, share of events and conflicts."""
    hours, settings = options.chosen_range(start, end, last), options.chosen_settings(config, source, lake)
    from cx_pipeline.query.fields import list_fields

    with reporting_gaps(settings, hours, team) as check:
        found = list_fields(check.scope, pattern, fold_ids=not each_key)
        print_rows(found.columns, found.iter_rows(), output_format)
