"""Options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cx_pipeline.errors import SettingsError, UsageError
from cx_pipeline.hours import HourRange
from cx_pipeline.settings.loading import DEMO_FOLDER, SETTINGS_FILE, demo_settings, load_settings
from cx_pipeline.settings.model import Settings


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


ConfigOption = Annotated[Path | None, typer.Option("--config", help="The settings file. Default: cx_pipeline.toml.")]
SourceOption = Annotated[str | None, typer.Option("--source", help="The archive: a folder or an s3:// URL.")]
LakeOption = Annotated[str | None, typer.Option("--lake", help="The tables: a folder or an s3:// URL.")]
FromOption = Annotated[str | None, typer.Option("--from", help="First UTC hour (2026-03-28T08) or day, inclusive.")]
ToOption = Annotated[str | None, typer.Option("--to", help="Last UTC hour or day, inclusive.")]
LastOption = Annotated[str | None, typer.Option("--last", help="The latest hours, the running one included: 3h, 2d.")]
TeamOption = Annotated[list[str] | None, typer.Option("--team", help="Only this team id. May be repeated.")]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print rows; json is JSON Lines.")]


def chosen_range(start: str | None, end: str | None, last: str | None) -> HourRange:
    if last is None:
        return HourRange.between(start, end)
    if start or end:
        raise UsageError("Give either --last, or --from and --to, not both.")
    return HourRange.latest(last)


def chosen_settings(config: Path | None, source: str | None, lake: str | None) -> Settings:
    """For a command that needs an archive or a lake. With nothing set, those are the demo's, if it has run here."""
    settings, demo = load_settings(config, source=source, lake=lake), Path(DEMO_FOLDER)
    if not demo.exists() and settings == demo_settings(demo):
        raise SettingsError(
            f"There is no {SETTINGS_FILE} in {Path.cwd()}. Write one with `cx-pipeline init URL`, name one with "
            "--config, or run `cx-pipeline demo` to get a sample."
        )
    return settings
