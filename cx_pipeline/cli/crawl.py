"""`cx-pipeline crawl`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from cx_pipeline.cli.catalog import DatabaseOption, DryRunOption
from cx_pipeline.cli.grok import CustomFileOption, CustomOption
from cx_pipeline.cli.options import Format, FormatOption, SourceSettings, with_shared_options
from cx_pipeline.cli.output import notice
from cx_pipeline.errors import UsageError
from cx_pipeline.settings.crawls import MOST_SAMPLED_FILES, CrawlClassifierSettings, CrawlSettings
from cx_pipeline.settings.model import Settings
from cx_pipeline.settings.section import Location

_LOCATION_HELP = "A folder, a file, an s3:// URL, or the name of a crawl in the settings. Default: the source."
_LEVEL_HELP = "The tables are this many folders below LOCATION. Default: found from the files."


@with_shared_options
def crawl(
    *,
    location: Annotated[str | None, typer.Argument(metavar="[LOCATION]", help=_LOCATION_HELP)] = None,
    grok: Annotated[list[str] | None, typer.Option("--grok", help="A Grok pattern to try. May be repeated.")] = None,
    custom: CustomOption = None,
    custom_file: CustomFileOption = None,
    json_path: Annotated[str | None, typer.Option("--json-path", help="Where JSON records are: $.items[*]")] = None,
    row_tag: Annotated[str | None, typer.Option("--row-tag", help="The XML element that is one row.")] = None,
    delimiter: Annotated[str | None, typer.Option("--delimiter", help="The character between CSV values.")] = None,
    header: Annotated[bool | None, typer.Option("--header/--no-header", help="Whether CSV has a header.")] = None,
    exclude: Annotated[
        list[str] | None, typer.Option("--exclude", help="Files to skip: '*.md'. May be repeated.")
    ] = None,
    sample_files: Annotated[
        int | None, typer.Option("--sample-files", min=1, max=MOST_SAMPLED_FILES, help="For each table. Default: 100.")
    ] = None,
    table_level: Annotated[int | None, typer.Option("--table-level", min=0, help=_LEVEL_HELP)] = None,
    database: DatabaseOption = None,
    table_prefix: Annotated[str | None, typer.Option("--table-prefix", help="Starts each table's name.")] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Also drop or retype Glue's columns, and drop partitions that are gone.")
    ] = False,
    dry_run: DryRunOption = False,
    output_format: FormatOption = Format.TABLE,
    settings: SourceSettings,
) -> None:
    """Find the tables in a location and print their schemas. With a database, register them in Glue.

    On a log archive, report each application's fields and print settings to paste.
    """
    from cx_pipeline.catalog.registrar import raise_failures
    from cx_pipeline.cli.crawl_report import print_crawl
    from cx_pipeline.crawler.crawl import run_crawl

    base = _configured(settings, location)
    if (custom or custom_file) and not grok:
        raise UsageError("--custom and --custom-file define names for a pattern. Give the pattern with --grok.")
    pattern_files = tuple(Location.resolve(file, Path.cwd()) for file in custom_file or ())

    def classifiers() -> Iterator[CrawlClassifierSettings]:
        for pattern in grok or ():
            yield CrawlClassifierSettings(
                kind="grok",
                pattern=pattern,
                custom_patterns="\n".join(custom or ()),
                custom_pattern_files=pattern_files,
            )
        if json_path is not None:
            yield CrawlClassifierSettings(kind="json", json_path=json_path)
        if row_tag is not None:
            yield CrawlClassifierSettings(kind="xml", row_tag=row_tag)
        if delimiter is not None or header is not None:
            yield CrawlClassifierSettings(kind="csv", delimiter=delimiter, header=header)

    given: dict[str, Any] = {
        "sample_files": sample_files,
        "table_level": table_level,
        "glue_database": database,
        "table_prefix": table_prefix,
    }
    try:
        chosen = replace(
            base,
            classifiers=(*classifiers(), *base.classifiers),
            exclude=(*base.exclude, *(exclude or ())),
            prune=prune or base.prune,
            **{key: value for key, value in given.items() if value is not None},
        )
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    tables = run_crawl(settings, chosen, dry_run=dry_run)
    print_crawl(tables, output_format)
    if dry_run or (prune and not chosen.glue_database):
        notice("Glue is unchanged: " + ("this was a dry run." if chosen.glue_database else "no --database is named."))
    raise_failures(found.change for found in tables if found.change)


def _configured(settings: Settings, location: str | None) -> CrawlSettings:
    """The crawl of that name in the settings, or else one of that location with the defaults."""
    if named := next((crawl for crawl in settings.crawls if crawl.name == location), None):
        return named
    place = settings.source if location is None else Location.resolve(location, Path.cwd())
    if place is None:
        raise UsageError("Name a folder or an s3:// URL to crawl.")
    return CrawlSettings(name="crawl", location=place)
