"""`[[classifiers]]`: Grok patterns that turn one text field into a table."""

from typing import Annotated

import msgspec
from msgspec.structs import force_setattr

from cx_pipeline.fields.paths import normalise_path
from cx_pipeline.settings.aggregates import is_column_name
from cx_pipeline.settings.section import Location, Section, check_table_name

RAW_DATA = "raw_data"


class ClassifierSettings(Section, frozen=True, kw_only=True):
    name: str
    field: str
    """A field path, a named column, or `raw_data`."""
    filter: str | None = None
    """An SQL condition over `events`."""
    patterns: tuple[str, ...] = ()
    """Tried in order. Never empty once loaded."""
    pattern: str | None = None
    """Short for one-item `patterns`, into which it is moved on loading."""
    custom_patterns: str = ""
    custom_pattern_files: tuple[Location, ...] = ()
    min_match_rate: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.9

    def __post_init__(self) -> None:
        check_table_name(self.name)
        if (self.pattern is None) == (not self.patterns):
            raise ValueError("give either pattern = '…' or patterns = ['…', '…']")
        if self.pattern is not None:
            force_setattr(self, "patterns", (self.pattern,))
            force_setattr(self, "pattern", None)
        # TOML's multi-line strings end with a line break that no one means as part of the pattern.
        force_setattr(self, "patterns", tuple(pattern.strip("\r\n") for pattern in self.patterns))
        if not is_column_name(self.field):
            force_setattr(self, "field", normalise_path(self.field))
