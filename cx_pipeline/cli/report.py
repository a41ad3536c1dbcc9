"""`cx-pipeline report`."""

from pathlib import Path
from typing import Annotated

import typer

from cx_pipeline.cli.options import Hours, RequiredSettings, Teams, with_shared_options
from cx_pipeline.cli.output import reporting_gaps
from cx_pipeline.errors import UsageError
from cx_pipeline.settings.section import Location


@with_shared_options
def report(
    *,
    output: Annotated[Path, typer.Option("--output", "--out", "-o", dir_okay=False, help="The page to write.")] = Path(
        "report.html"
    ),
    hours: Hours,
    teams: Teams,
    settings: RequiredSettings,
) -> None:
    """Write one self-contained HTML page on severities, error spikes and patterns, bytes, new fields and gaps."""
    from cx_pipeline.report.figures import gather
    from cx_pipeline.report.page import render
    from cx_pipeline.storage import open_store

    page = output.resolve()
    if settings.source and Location(page).overlaps(settings.source):
        raise UsageError(f"{page} lies in the source, which is only ever read. Choose another --output.")
    with reporting_gaps(settings, hours, teams) as check:
        open_store(str(page.parent)).write(page.name, render(gather(check)).encode())
        print(page)
