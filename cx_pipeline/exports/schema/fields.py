"""A named place in a schema, and what happens when its value is missing."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import pyarrow as pa

from cx_pipeline.exports.schema.codec import Codec, RecordError


class IfMissing(Enum):
    """A null counts as missing."""

    NULL = auto()
    REJECT = auto()
    EMPTY = auto()
    """Read as `{}`, which an array accepts too."""


@dataclass(frozen=True)
class SchemaField:
    name: str
    """The key in the input."""
    codec: Codec
    nullable: bool
    if_missing: IfMissing
    column: str = ""
    """The name in the output."""
    supplied: bool = False
    """The value comes from another part of the message, whatever the parent object holds under this name."""

    @property
    def wire(self) -> Any:
        return self.codec.wire | None if self.if_missing is IfMissing.NULL else self.codec.wire

    @property
    def blank(self) -> Any:
        return None if self.nullable else self.codec.blank

    @property
    def arrow_field(self) -> pa.Field:
        return pa.field(self.column, self.codec.arrow_type, self.nullable)

    def conform(self, value: Any) -> Any:
        if value is not None:
            return self.codec.conform(value)
        if self.if_missing is IfMissing.REJECT:
            raise RecordError("a required value is missing or null")
        return None if self.if_missing is IfMissing.NULL else self.codec.conform({})

    def conform_at(self, key: str | int, value: Any) -> Any:
        try:
            return self.conform(value)
        except RecordError as error:
            raise error.below(key) from None


def unstored_field(name: str, codec: Codec) -> SchemaField:
    return SchemaField(name, codec, nullable=True, if_missing=IfMissing.NULL)
