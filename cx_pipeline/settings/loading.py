"""Finds the settings file, applies the overrides, and explains what is wrong with either."""

import os
import re
import tomllib
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from cx_pipeline.errors import SettingsError, UsageError, did_you_mean
from cx_pipeline.hours import parse_duration
from cx_pipeline.settings.model import CatchUp, Settings, SettingsWithoutFile
from cx_pipeline.settings.section import Duration, Location, Retention

SETTINGS_FILE = "cx_pipeline.toml"
DEMO_FOLDER = ".cx_demo"
_DEMO_SETTINGS = Path(__file__).with_name("demo.toml")
_DEMO_DAYS = "**/team_id=*/dt=????-??-??"
DEFAULT_LAKE = "cx_lake"
_FOREVER = timedelta(days=36_500)

PathLike = str | os.PathLike[str]

_origins: dict[str, dict[str, str]] = {}
"""By digest. Settings are plain values, so where they came from is kept beside them."""


def read_settings(
    path: PathLike | None = None, *, source: PathLike | None = None, lake: PathLike | None = None
) -> Settings:
    """For `pipeline.loading.load_settings`, which says where from."""
    given = {"source": source or os.environ.get("CX_SOURCE"), "lake": lake or os.environ.get("CX_LAKE")}
    try:
        overrides = {key: str(Location.resolve(os.fspath(text), Path.cwd())) for key, text in given.items() if text}
    except UsageError as error:
        raise SettingsError(str(error)) from None
    named = path or os.environ.get("CX_CONFIG")
    file = Path(named or SETTINGS_FILE).expanduser()
    if has_file := bool(named or file.exists()):
        settings = _convert(_read(file) | overrides, file.absolute().parent, f"{file}: ")
    else:
        settings = _convert(overrides, Path.cwd(), "") if overrides else demo_settings(Path(DEMO_FOLDER))
    # The file is named, so that losing it is an error and not a change to the demo's settings.
    _origins[settings.digest()] = ({"path": str(file.absolute())} if has_file else {}) | overrides
    return settings


def loader_of(settings: Settings) -> Callable[[], Settings]:
    """Loads the settings again from where they came. Those that were made or changed in Python stay as they are."""
    origin = origin_of(settings)
    return (lambda: settings) if origin is None else partial(read_settings, **origin)


def origin_of(settings: Settings) -> dict[str, str] | None:
    """The arguments of `read_settings` that gave them."""
    return _origins.get(settings.digest())


def demo_settings(folder: Path) -> Settings:
    """They start on the sample's first day, so that its few hours are not lost among years of empty partitions."""
    values = _read(_DEMO_SETTINGS)
    days = [path.name.removeprefix("dt=") for path in (folder / values["source"]).glob(_DEMO_DAYS)]
    return _convert(values | ({"start": min(days)} if days else {}), folder.absolute(), "")


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(
            f"Cannot read the settings file {file}: {error.strerror}. `cx-pipeline init URL` writes one."
        ) from None
    except UnicodeDecodeError:
        raise SettingsError(f"{file} is not UTF-8 text. Save it again with the UTF-8 encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(
            f"{file} is not valid TOML: {error}. Text needs straight quotes, and 'single' ones around backslashes."
        ) from None


def _convert(values: dict[str, Any], base: Path, origin: str) -> Settings:
    kind = Settings if origin else SettingsWithoutFile
    try:
        return msgspec.convert({"lake": DEFAULT_LAKE} | values, kind, dec_hook=partial(_decode, base))
    except msgspec.ValidationError as error:
        raise SettingsError(origin + _explain(str(error))) from None


def _decode(base: Path, wanted: type, value: object) -> object:
    if not isinstance(value, str):
        example = "a folder or an s3:// URL" if wanted is Location else 'a duration such as "48h"'
        raise TypeError(f"Expected {example}, in quotes")
    if issubclass(wanted, Duration):
        duration = _FOREVER if wanted is CatchUp and value == "all" else parse_duration(value)
        if wanted is Retention and duration < timedelta(hours=1):  # "6m" may be meant as months
            raise ValueError(f'{value!r} is under an hour. Write days or weeks, such as "30d", or leave the key out')
        return wanted(seconds=duration.total_seconds())
    return Location.resolve(value, base)


def _explain(message: str) -> str:
    problem, _, place = message.partition(" - at `$")
    place = place.strip(".`")
    where = f" in {place.replace('[...]', '.*')}" if place else ""
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        key = unknown[1]
        if key in Settings.__struct_fields__:
            return f"Unknown key {key!r}{where}. It is a top-level setting: move it above the first [section]."
        return f"Unknown key {key!r}{where}.{did_you_mean(key, _choices_at(place))}"
    if problem.startswith("Invalid enum value"):
        problem += f". Choose from {', '.join(map(repr, _choices_at(place)))}"
    problem = problem.replace("Object missing required field", "Missing key").rstrip(".")
    return f"{place}: {problem}." if place else f"{problem}."


def _choices_at(place: str) -> list[str]:
    """What msgspec expects at a place such as `classifiers[0].name`: a section's keys, or a choice's values."""

    def richest(info: Any) -> Any:
        options = getattr(info, "types", [info])
        return next((option for option in options if not isinstance(option, inspect.NoneType | inspect.StrType)), info)

    info: Any = inspect.type_info(Settings)
    for name in re.findall(r"\[[^]]*\]|\w+", place):
        if name.startswith("["):
            info = richest(getattr(info, "item_type", None) or info.value_type)
        else:
            info = richest(next(field.type for field in info.fields if field.encode_name == name))
    return [field.encode_name for field in getattr(info, "fields", ())] or list(getattr(info, "values", ()))
