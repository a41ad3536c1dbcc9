"""`cx-pipeline catalog`."""

from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from cx_pipeline.cli.options import Format, FormatOption, Hours, OptionalSettings, Teams, with_shared_options
from cx_pipeline.cli.output import notice, print_rows
from cx_pipeline.errors import UsageError
from cx_pipeline.hours import HourRange
from cx_pipeline.settings.model import Settings

if TYPE_CHECKING:
    from cx_pipeline.run_context import RunContext

app = typer.Typer(help="Register tables for Athena.", no_args_is_help=True)

DatabaseOption = Annotated[str | None, typer.Option("--database", help="The Glue database.")]
DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show what would change in Glue, and change nothing.")]
ProjectionOption = Annotated[
    bool | None,
    typer.Option(
        "--projection/--partitions",
        help="Give the raw table a partition projection, or ADD PARTITION statements. Default: the latter for a range.",
    ),
]


@app.command()
@with_shared_options
def ddl(
    *,
    hours: Hours,
    teams: Teams,
    projection: ProjectionOption = None,
    database: DatabaseOption = None,
    settings: OptionalSettings,
) -> None:
    """Print Athena DDL for the raw archive, the lake's tables and the exports."""
    from cx_pipeline.pipeline.glue import catalog_ddl

    if projection and hours != HourRange():
        raise UsageError("A projection covers every hour. Give either --projection or a range.")
    projected = hours == HourRange() if projection is None else projection
    for statement in catalog_ddl(_context(settings, database), hours, teams, projected, notice):
        print(statement, end="\n\n")


@app.command()
@with_shared_options
def sync(
    *,
    hours: Hours,
    teams: Teams,
    database: DatabaseOption = None,
    dry_run: DryRunOption = False,
    output_format: FormatOption = Format.TABLE,
    settings: OptionalSettings,
) -> None:
    """Create or update every table in Glue, and add the missing partitions: all, or a team's or a range's."""
    from cx_pipeline.catalog.registrar import raise_failures
    from cx_pipeline.pipeline.glue import sync_catalog

    changes = sync_catalog(_context(settings, database), hours, teams, dry_run=dry_run)
    rows = (
        (change.table, change.action, len(change.columns_added), change.partitions_added, " ".join(change.notes))
        for change in changes
    )
    print_rows(("table", "action", "columns_added", "partitions_added", "note"), rows, output_format)
    if dry_run:
        notice("This was a dry run: Glue is unchanged.")
    raise_failures(changes)


def _context(settings: Settings, database: str | None) -> "RunContext":
    from cx_pipeline.run_context import RunContext

    try:
        catalog = replace(settings.catalog, glue_database=database or settings.catalog.glue_database)
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    return RunContext(replace(settings, catalog=catalog))
