"""Writes a first settings file."""

from collections.abc import Sequence
from pathlib import Path
from string import Template

from cx_pipeline.plain_text import toml_string
from cx_pipeline.settings.model import Settings
from cx_pipeline.settings.section import Location, S3Connection

_EXAMPLES = {"profile": "logs", "endpoint_url": "https://s3.example.com", "region": "eu-west-1"}


def settings_text(
    settings: Settings, folder: Path, fields: Sequence[str] = (), sections: Sequence[list[str]] = ()
) -> str:
    """Commented TOML for a file in `folder`, with more lines for `[fields]`, and more sections."""

    def place(location: Location | None) -> str:
        path = Path(location or "")
        return toml_string(str(path.relative_to(folder) if path.is_relative_to(folder) else location))

    return Template(Path(__file__).with_name("template.toml").read_text(encoding="utf-8")).substitute(
        source=place(settings.source),
        lake=place(settings.lake),
        fields="".join(f"{line}\n" for line in fields),
        sections="".join(f"\n{line}" for lines in sections for line in (*lines, "")),
        start=settings.first_day,
        hours_per_run=settings.hours_per_run,
        source_s3=_connection(settings.source_s3),
        lake_s3=_connection(settings.lake_s3),
    )


def _connection(connection: S3Connection) -> str:
    return "\n".join(
        f"{key} = {toml_string(value)}" if (value := getattr(connection, key)) else f"# {key} = {toml_string(example)}"
        for key, example in _EXAMPLES.items()
    )
