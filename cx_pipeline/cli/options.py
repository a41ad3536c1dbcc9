"""Options that several commands share.

A command under `@with_shared_options` asks for a ready value, such as `hours: Hours`, and gets the options for it.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from cx_pipeline.errors import SettingsError, UsageError
from cx_pipeline.hours import HourRange
from cx_pipeline.pipeline.loading import load_settings
from cx_pipeline.settings.loading import DEMO_FOLDER, SETTINGS_FILE, demo_settings
from cx_pipeline.settings.model import Settings


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


ConfigOption = Annotated[Path | None, typer.Option("--config", help="The settings file. Default: cx_pipeline.toml.")]
SourceOption = Annotated[str | None, typer.Option("--source", help="The archive: a folder or an s3:// URL.")]
LakeOption = Annotated[str | None, typer.Option("--lake", help="The tables: a folder or an s3:// URL.")]
FromOption = Annotated[str | None, typer.Option("--from", help="First UTC hour (2026-03-28T08), day, or ISO time.")]
ToOption = Annotated[str | None, typer.Option("--to", help="Last UTC hour, day, or ISO time. It is included.")]
LastOption = Annotated[str | None, typer.Option("--last", help="The latest minutes or hours: 15m, 3h, 2d.")]
TeamOption = Annotated[list[str] | None, typer.Option("--team", help="Only this team id. May be repeated.")]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print rows; json is JSON Lines.")]


def chosen_range(start: FromOption = None, end: ToOption = None, last: LastOption = None) -> HourRange:
    if last is None:
        return HourRange.between(start, end)
    if start or end:
        raise UsageError("Give either --last, or --from and --to, not both.")
    return HourRange.latest(last)


def chosen_settings(config: ConfigOption = None, source: SourceOption = None, lake: LakeOption = None) -> Settings:
    """For a command that needs an archive or a lake. With nothing set, those are the demo's, if it has run here."""
    settings, demo = _optional_settings(config, source, lake), Path(DEMO_FOLDER)
    if not demo.exists() and settings == demo_settings(demo):
        raise SettingsError(
            f"There is no {SETTINGS_FILE} in {Path.cwd()}. Write one with `cx-pipeline init URL`, name one with "
            "--config, or run `cx-pipeline demo` to get a sample."
        )
    return settings


def _optional_settings(config: ConfigOption = None, source: SourceOption = None, lake: LakeOption = None) -> Settings:
    return load_settings(config, source=source, lake=lake)


def _source_settings(config: ConfigOption = None, source: SourceOption = None) -> Settings:
    return load_settings(config, source=source)


def _teams(team: TeamOption = None) -> Sequence[str]:
    return team or ()


class RangeOptions(NamedTuple):
    start: FromOption = None
    end: ToOption = None
    last: LastOption = None


@dataclass(frozen=True)
class MadeBy:
    make: Callable[..., object]
    """Its parameters are typer options, and its result is the value that the command gets."""


Hours = Annotated[HourRange, MadeBy(chosen_range)]
UnparsedHours = Annotated[RangeOptions, MadeBy(RangeOptions)]
"""For a command that accepts a range only together with another option, and must check that first."""
Teams = Annotated[Sequence[str], MadeBy(_teams)]
RequiredSettings = Annotated[Settings, MadeBy(chosen_settings)]
OptionalSettings = Annotated[Settings, MadeBy(_optional_settings)]
"""For a command that also works where nothing has been set up."""
SourceSettings = Annotated[Settings, MadeBy(_source_settings)]
"""The same without --lake."""


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the options behind each parameter of the types above, and calls the command with the ready values.

    The parameters' order is the order of the options in --help, and the order in which they are checked.
    """
    shared: dict[str, tuple[MadeBy, list[str]]] = {}
    shown: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        match getattr(parameter.annotation, "__metadata__", ()):
            case [MadeBy() as made_by]:
                options = inspect.signature(made_by.make).parameters
                shared[name] = made_by, list(options)
                shown += options.values()
            case _:
                shown.append(parameter)

    @wraps(command)
    def wrapper(**given: Any) -> None:
        ready = {name: made_by.make(*map(given.pop, options)) for name, (made_by, options) in shared.items()}
        command(**given, **ready)

    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in shown])
    wrapper.__signature__ = signature  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return wrapper
