"""Groups: structs that are filled from an object by name, or from an array by position."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, repeat
from operator import attrgetter, is_
from typing import Any

import msgspec
import polars as pl
import pyarrow as pa
from msgspec.structs import astuple

from cx_pipeline.exports.schema.codec import Codec, RecordError, wrong_type
from cx_pipeline.exports.schema.fields import IfMissing, SchemaField

Supplied = Mapping[tuple[str, ...], list[Any]]
"""The values of supplied fields, by their path below a group."""


class ParquetGroup(Codec):
    def __init__(self, fields: Sequence[SchemaField], *, by_position: bool = False) -> None:
        self.fields = {field.name: field for field in fields}
        self.by_position = by_position
        self.arrow_type = pa.struct([field.arrow_field for field in fields])
        # Keys can be any text, so the attributes are numbered.
        self._own = {f"f{number}": field for number, field in enumerate(fields) if not field.supplied}
        self._attributes = {field.name: attribute for attribute, field in self._own.items()}

    @cached_property
    def wire(self) -> Any:
        return msgspec.defstruct(
            "Group",
            [(attribute, field.wire, _default(field)) for attribute, field in self._own.items()],
            rename={attribute: field.name for attribute, field in self._own.items()},
            array_like=self.by_position,
            kw_only=True,
            gc=False,
        )

    @cached_property
    def blank(self) -> Any:
        return self.wire(**{attribute: field.blank for attribute, field in self._own.items()})

    def conform(self, value: Any) -> Any:
        if isinstance(value, self.wire):
            return value
        if value in ({}, []):  # many encoders cannot tell the two apart
            value = {}
        elif not isinstance(value, list if self.by_position else dict):
            raise wrong_type("an array" if self.by_position else "an object", value)
        elif self.by_position:
            value = dict(zip(self.fields, value, strict=False))
        own = self._own.items()
        return self.wire(**{attribute: field.conform_at(field.name, value.get(field.name)) for attribute, field in own})

    def pluck(self, values: list[Any], name: str) -> list[Any]:
        """One field of each value; None below None."""
        getter = attrgetter(self._attributes[name])
        try:
            return list(map(getter, values))
        except AttributeError:
            return [value and getter(value) for value in values]

    def to_arrow(self, values: list[Any]) -> pa.Array:
        if all(values):
            return self.to_arrow_with(values, {})
        # Only present values are converted, so a wide group that is mostly absent costs next to nothing.
        present = list(filter(None, values))
        absent = pl.Series(list(map(is_, values, repeat(None))), dtype=pl.Boolean)
        positions = (~absent).cum_sum() * ~absent
        spread = self.to_arrow_with([self.blank, *present], {}).take(positions.to_arrow())
        children = [spread.field(index) for index in range(len(self.fields))]
        return pa.StructArray.from_arrays(children, type=self.arrow_type, mask=absent.to_arrow())

    def to_arrow_with(self, values: list[Any], supplied: Supplied) -> pa.Array:
        """None of the values is None."""
        cells = list(chain.from_iterable(map(astuple, values)))
        own = (cells[index :: len(self._own)] for index in range(len(self._own)))
        children = []
        for name, field in self.fields.items():
            column = supplied[name,] if field.supplied else next(own)
            below = {path[1:]: deeper for path, deeper in supplied.items() if path[0] == name and path[1:]}
            if below and isinstance(field.codec, ParquetGroup):
                children.append(field.codec.to_arrow_with(column, below))
            else:
                children.append(field.codec.to_arrow(column))
        return pa.StructArray.from_arrays(children, type=self.arrow_type)


def _default(field: SchemaField) -> Any:
    if field.if_missing is IfMissing.NULL:
        return None
    with suppress(RecordError):
        empty = field.conform(None)
        return msgspec.field(default_factory=lambda: empty)  # shared, since nothing changes a decoded value
    return msgspec.NODEFAULT
