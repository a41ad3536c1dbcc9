"""What a classifier finds in a file, and when two files can share a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cx_pipeline.catalog.formats import IGNORES_CASE, QUOTED_CSV_SERDE, FileFormat
from cx_pipeline.catalog.shapes import Fields, merged_fields

UNKNOWN = FileFormat("UNKNOWN")
_LEAST_SIMILARITY = 0.7
_MOST_NOTES = 20
_LAYOUT_PARAMETERS = ("delimiter", "skip.header.line.count", "jsonPath", "rowTag")


class OtherFormatError(Exception):
    """The sample is not what the classifier reads. The message, if any, is worth showing when no other reads it."""


@dataclass(frozen=True)
class Description:
    format: FileFormat
    fields: Fields = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def is_known(self) -> bool:
        return self.format is not UNKNOWN

    def reads_like(self, other: "Description") -> bool:
        """True when one table definition can read both."""
        in_step = all(mine == theirs for mine, theirs in zip(self.fields, other.fields, strict=False))
        return self._layout == other._layout and (in_step or not self.format.by_position)

    def resembles(self, other: "Description") -> bool:
        """Glue's rule of thumb: most columns of the narrower one are in the other too."""
        shared = len(set(map(str.lower, self.fields)) & set(map(str.lower, other.fields)))
        return self.reads_like(other) and shared > _LEAST_SIMILARITY * min(len(self.fields), len(other.fields))

    @property
    def _layout(self) -> list[str | None]:
        return [self.format.classification, *map(self.format.table_parameters.get, _LAYOUT_PARAMETERS)]


def combined(descriptions: Sequence[Description]) -> Description:
    """Merges the descriptions of files with one layout. If any has quotes, or needs case heeded, the table does."""
    formats = (description.format for description in descriptions)
    notes = dict.fromkeys(note for description in descriptions for note in description.notes)
    return Description(
        max(formats, key=lambda one: one.serde == QUOTED_CSV_SERDE or IGNORES_CASE in one.serde_parameters),
        merged_fields(description.fields for description in descriptions),
        list(notes)[:_MOST_NOTES],
    )
