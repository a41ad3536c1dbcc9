"""`[fields]`: which fields get columns in `events`."""

from typing import Annotated, Literal

import msgspec
from msgspec.structs import force_setattr

from cx_pipeline.fields.paths import is_within, normalise_path
from cx_pipeline.settings.section import Section

MOST_COLUMNS = 20_000

Kind = Literal[
    "string", "long", "double", "boolean", "list<string>", "list<long>", "list<double>", "list<boolean>", "json"
]


class FieldSettings(Section, frozen=True, kw_only=True):
    max_columns: Annotated[int, msgspec.Meta(ge=0, le=MOST_COLUMNS)] = 2000
    types: dict[str, Kind] = {}
    maps: tuple[str, ...] = ()
    promote: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "types", {normalise_path(path): kind for path, kind in self.types.items()})
        force_setattr(self, "maps", tuple(map(normalise_path, self.maps)))
        force_setattr(self, "promote", tuple(map(normalise_path, self.promote)))

    def is_promoted(self, path: str) -> bool:
        return any(is_within(path, promoted) for promoted in self.promote)

    def is_mapped(self, path: str) -> bool:
        return any(is_within(path, mapped) for mapped in self.maps) and not self.is_promoted(path)
