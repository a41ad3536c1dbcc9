"""Lists, repeated fields and maps."""

from collections.abc import Sized
from itertools import accumulate, chain
from typing import Annotated, Any

import msgspec
import polars as pl
import pyarrow as pa

from cx_pipeline.exports.schema.codec import Codec, RecordError, flat_array, wrong_type
from cx_pipeline.exports.schema.fields import SchemaField
from cx_pipeline.exports.schema.groups import ParquetGroup
from cx_pipeline.exports.schema.scalars import Text, Uuid


class List(Codec):
    def __init__(self, element: SchemaField) -> None:
        self.element = element
        self.wire = list[element.wire]  # type: ignore[name-defined]
        self.arrow_type = pa.list_(element.arrow_field)
        self.blank = []

    def conform(self, value: Any) -> Any:
        if not isinstance(value, list) and value != {}:
            raise wrong_type("an array", value)
        return [self.element.conform_at(index, item) for index, item in enumerate(value)]

    def to_arrow(self, values: list[Any]) -> pa.Array:
        offsets, nulls = _layout(values)
        items = self.element.codec.to_arrow(list(chain.from_iterable(filter(None, values))))
        return pa.ListArray.from_arrays(offsets, items, self.arrow_type, mask=nulls)


class Repeated(List):
    """A bare `repeated` field, where one value may stand for a list of one."""

    def conform(self, value: Any) -> Any:
        return super().conform(value if isinstance(value, list) or value == {} else [value])


class Map(Codec):
    def __init__(self, key: SchemaField, value: SchemaField) -> None:
        self.key, self.value = key, value
        self._has_text_keys = isinstance(key.codec, Text | Uuid)
        self.wire = (
            dict[key.wire, value.wire]  # type: ignore[name-defined]
            if self._has_text_keys
            else Annotated[dict[str, Any], msgspec.Meta(max_length=0)]  # other keys need `conform`
        )
        self.arrow_type = pa.map_(key.arrow_field, value.arrow_field)
        self.blank = {}

    def conform(self, value: Any) -> Any:
        if value == []:
            return {}
        if not isinstance(value, dict):
            raise wrong_type("an object", value)
        entries = {self._conform_key(key): self.value.conform_at(key, item) for key, item in value.items()}
        if len(entries) < len(value):
            raise RecordError("two keys spell the same number")
        return entries

    def _conform_key(self, key: str) -> Any:
        """JSON has only text for keys, so a number or a boolean arrives in quotes."""
        try:
            return self.key.conform_at(
                key, key if self._has_text_keys else msgspec.json.decode(key, type=int | float | bool)
            )
        except msgspec.DecodeError:
            raise wrong_type(f"a key of type {self.key.codec.arrow_type}", key).below(key) from None

    def to_arrow(self, values: list[Any]) -> pa.Array:
        offsets, nulls = _layout(values)
        filled = list(filter(None, values))
        keys = self.key.codec.to_arrow(list(chain.from_iterable(filled)))
        items = self.value.codec.to_arrow(list(chain.from_iterable(map(dict.values, filled))))
        return pa.MapArray.from_arrays(offsets, keys, items, self.arrow_type, mask=nulls)


def is_primitive(codec: Codec) -> bool:
    return not isinstance(codec, ParquetGroup | List | Map)


def _layout(values: list[Sized | None]) -> tuple[pa.Array, pa.Array | None]:
    """Where each collection starts among the items, and which are null."""
    lengths = [len(value) if value else 0 for value in values]
    offsets = flat_array(list(accumulate(lengths, initial=0)), pl.Int32)
    return offsets, flat_array([value is None for value in values], pl.Boolean) if None in values else None
