"""`[fields]`: which texts and lists are unpacked, and which fields get columns."""

from typing import Annotated, Literal

import msgspec
from msgspec.structs import force_setattr

from cx_pipeline.fields.paths import is_within, normalise_path, parse_pattern
from cx_pipeline.settings.rules import Rule
from cx_pipeline.settings.section import Section

MOST_COLUMNS = 20_000
KEY_VALUES = "key_values"

Kind = Literal[
    "string", "long", "double", "boolean", "list<string>", "list<long>", "list<double>", "list<boolean>", "json"
]


class FieldSettings(Section, frozen=True, kw_only=True):
    max_columns: Annotated[int, msgspec.Meta(ge=0, le=MOST_COLUMNS)] = 2000
    types: dict[str, Kind] = {}
    maps: tuple[str, ...] = ()
    promote: tuple[str, ...] = ()
    parse: dict[str, Literal["json", "logfmt"]] = {}
    key_values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for rule in self.rules:
            parse_pattern(rule.text)
        force_setattr(self, "types", {normalise_path(path): kind for path, kind in self.types.items()})
        force_setattr(self, "maps", tuple(map(normalise_path, self.maps)))
        force_setattr(self, "promote", tuple(map(normalise_path, self.promote)))

    @property
    def rules(self) -> list[Rule]:
        actions = [*self.parse.items(), *((path, KEY_VALUES) for path in self.key_values)]
        return [Rule(action, path, path) for path, action in actions]

    def is_promoted(self, path: str) -> bool:
        return any(is_within(path, promoted) for promoted in self.promote)

    def is_mapped(self, path: str) -> bool:
        return any(is_within(path, mapped) for mapped in self.maps) and not self.is_promoted(path)
