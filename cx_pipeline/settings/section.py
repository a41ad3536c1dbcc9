"""What all sections of the settings share."""

import hashlib
import re
from datetime import timedelta
from pathlib import Path
from typing import Self

import msgspec

from cx_pipeline.errors import UsageError

_TABLE_NAME = re.compile(r"[a-z][a-z0-9_]{0,127}")
_MISTYPED_ADDRESS = re.compile(
    r"""[a-z][a-z0-9+]*:[/\\] | s3[an]?(:|;?//) | arn:aws | [\w.-]+\.amazonaws\.com(/|$) | .*://""", re.I | re.X
)
_ADDRESS_AS_FOLDER = re.compile(r"(^|/)((s3[an]?|gs|https?):(/|$)|arn:aws[\w-]*:)", re.I)
_DIGESTED_DEFAULTS = {
    "AggregateSettings": {"table", "filter", "group_by", "measures"},
    "ErrorPatternSettings": {"message_fields"},
    "DimensionSettings": {"dateformat", "scaling_factor"},
}
"""Lakes have digests on record that include these defaults. Never add to it."""


def digest_of(values: object) -> str:
    """Lakes record it, so a change in how it is made leaves every derived table stale."""
    return hashlib.sha256(msgspec.json.encode(_without_defaults(values), enc_hook=str)).hexdigest()[:16]


def _without_defaults(value: object) -> object:
    """A setting at its default is left out, so that a release can add one and leave history as it is."""
    if isinstance(value, Section):
        kept = _DIGESTED_DEFAULTS.get(type(value).__name__, ())
        value = {
            field.encode_name: getattr(value, field.name)
            for field in msgspec.structs.fields(value)
            if field.name in kept or getattr(value, field.name) != _default_of(field)
        }
    if isinstance(value, dict):
        return {key: _without_defaults(item) for key, item in value.items()}
    return list(map(_without_defaults, value)) if isinstance(value, list | tuple) else value


def _default_of(field: msgspec.structs.FieldInfo) -> object:
    return field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()


def check_folder(path: str) -> None:
    """Refuses an address that has been read as a path, such as `s3://bucket` given where only a file can be."""
    if _ADDRESS_AS_FOLDER.search(path):
        raise UsageError(
            "An address was given where a local path is needed. Give a path with no s3:, https: or arn: in it."
        )


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A table of the settings file. A ValueError from `__post_init__` is shown with the section's place."""

    def digest(self) -> str:
        """Changes when any setting of the section does."""
        return digest_of(self)


class Duration(timedelta):
    """Written `90s`, `15m`, `3h`, `2d` or `1w`."""


class Retention(Duration):
    """How long an hour is kept after its end."""


class Location(str):
    """An absolute local path or an `s3://` URL. In the settings file, a path is relative to the file."""

    __slots__ = ()

    @classmethod
    def resolve(cls, text: str, base: Path) -> Self:
        text = text.strip()
        if not text:
            raise UsageError("The location is empty. Give a folder or an s3:// URL.")
        if re.match(r"s3://[\w.-]+(/|$)", text, re.I):
            return cls(f"s3{text[2:].rstrip('/')}")
        if _MISTYPED_ADDRESS.match(text):
            # The text may hold a password or a signature, so only its scheme is repeated.
            scheme = re.match(r"\w+:/*", text)
            raise UsageError(
                f"This {scheme[0] + ' ' if scheme else ''}address is not a location. Give a folder or "
                "s3://bucket/prefix; a custom server goes in `endpoint_url`, and credentials come from the standard "
                "AWS chain."
            )
        return cls((base / Path(text).expanduser()).resolve())

    @property
    def is_s3(self) -> bool:
        return self.startswith("s3://")

    def overlaps(self, other: str) -> bool:
        """True when either location is the other or lies inside it."""
        mine, theirs = self.rstrip("/") + "/", other.rstrip("/") + "/"
        return mine.startswith(theirs) or theirs.startswith(mine)


class S3Connection(Section, frozen=True, kw_only=True):
    """How to reach one bucket. Whatever is unset comes from the standard AWS chain."""

    profile: str | None = None
    endpoint_url: str | None = None
    region: str | None = None

    def __post_init__(self) -> None:
        if self.endpoint_url is not None and not re.fullmatch(r"https?://[^@\s]+", self.endpoint_url):
            raise ValueError("endpoint_url must look like https://host or http://host:port, without credentials")


class S3ClientOptions(S3Connection, frozen=True, kw_only=True):
    """What Dagster's S3 resources can say besides."""

    unsigned: bool = False
    use_ssl: bool = True
    verify: bool | None = None
    max_attempts: int | None = None

    @classmethod
    def of(cls, connection: S3Connection) -> Self:
        return cls(**msgspec.structs.asdict(connection))


def check_table_name(name: str) -> None:
    if not _TABLE_NAME.fullmatch(name):
        raise ValueError(
            f"{name!r} cannot name a table. Use up to 128 lower-case letters, digits and _, starting with a letter"
        )
