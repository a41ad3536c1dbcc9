"""`cx-pipeline init`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal as readable_size

from cx_pipeline.cli.options import ConfigOption, LakeOption
from cx_pipeline.cli.output import notice
from cx_pipeline.errors import SettingsError
from cx_pipeline.plain_text import for_terminal
from cx_pipeline.settings.loading import DEFAULT_LAKE, SETTINGS_FILE
from cx_pipeline.settings.model import Settings
from cx_pipeline.settings.section import Location, S3Connection
from cx_pipeline.settings.writing import settings_text
from cx_pipeline.storage import open_store


def init(
    url: Annotated[str, typer.Argument(metavar="URL", help="The archive: a bucket, an s3:// prefix or a folder.")],
    lake: LakeOption = None,
    profile: Annotated[str | None, typer.Option(help="The AWS profile for the source.")] = None,
    lake_profile: Annotated[str | None, typer.Option(help="The AWS profile for the lake, if it differs.")] = None,
    endpoint_url: Annotated[str | None, typer.Option(help="An S3 server other than AWS, for both.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing settings file.")] = False,
    config: ConfigOption = None,
) -> None:
    """Look at an archive, test access to it and to the lake, and write a settings file."""
    file = Path(config or os.environ.get("CX_CONFIG") or SETTINGS_FILE).expanduser().resolve()
    if file.exists() and not force:
        raise SettingsError(f"{file} exists already. Edit it, or replace it with --force.")
    from cx_pipeline.archive.survey import locate, other_archives, survey
    from cx_pipeline.cli.workers import LOCAL_DAGSTER_HOME
    from cx_pipeline.crawler.advice import child_sections, unpacking_lines
    from cx_pipeline.crawler.applications import sampled_pieces
    from cx_pipeline.crawler.structure import Structure
    from cx_pipeline.run_context import RunContext

    lake = lake or os.environ.get("CX_LAKE")
    try:
        source_s3 = S3Connection(profile=profile, endpoint_url=endpoint_url)
        given = Location.resolve(url, Path.cwd())
        archive = locate(open_store(given, source_s3))
        found = survey(archive)
        settings = Settings(
            source=Location(archive.store.url),
            lake=Location.resolve(lake, Path.cwd()) if lake else Location.resolve(DEFAULT_LAKE, file.parent),
            start=found.first_day.date,
            hours_per_run=found.hours_per_run,
            source_s3=source_s3,
            lake_s3=S3Connection(profile=lake_profile or profile, endpoint_url=endpoint_url),
        )
    except ValueError as error:
        raise SettingsError(f"{str(error).rstrip('.')}.") from None
    context = RunContext(settings)
    context.lake.check_store()  # also of a lake that exists
    context.claim_lake()
    around = open_store("/".join(given.split("/")[:3]) if given.is_s3 else given, source_s3)
    for other in other_archives(archive, around):
        notice(f"Warning: {other} is another archive, and is not read. Give it a settings file and a lake of its own.")
    for rule in context.lake.store.harmful_rules():
        notice(f"Warning: {rule}")
    structure = Structure()
    for piece in sampled_pieces(archive.store, [one for one in found.listed if not one.cold], []):
        structure.add(piece.cells[-1])
    unpacking, children = unpacking_lines(structure), list(child_sections(structure))
    text = settings_text(settings, file.parent, unpacking, children)
    open_store(str(file.parent)).write(file.name, text.encode())

    if (
        instance := Path("dagster.yaml")
    ).is_file() and not LOCAL_DAGSTER_HOME.exists():  # so that the UI shows each run
        open_store(str(LOCAL_DAGSTER_HOME)).write(instance.name, instance.read_bytes())
    about = "about " if found.estimated else ""
    for line in (
        f"Source:   {archive.store.url} (can be read)",
        f"Teams:    {', '.join(archive.teams)}",
        f"Days:     {found.first_day} to {found.last_day}",
        f"Size:     {about}{readable_size(found.bytes)} in {about}{found.files:,} files",
        f"Lake:     {settings.lake} (can be written)",
        f"Settings: {file}" + (", with what to unpack, from a sample" if unpacking or children else ""),
        f"Next:     cx-pipeline run --from {found.last_day}",
    ):
        print(for_terminal(line))
