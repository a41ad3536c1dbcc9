"""Builds records from the parts of messages."""

import re
from collections.abc import Callable
from typing import Any, cast

import msgspec
import pyarrow as pa

from cx_pipeline.errors import SettingsError
from cx_pipeline.exports.records.decoding import JsonReader, RecordErrors, ValueReader
from cx_pipeline.exports.records.layout import Part, fields_along, is_below, with_supplied
from cx_pipeline.exports.records.matcher import Columns
from cx_pipeline.exports.records.messages import Variable
from cx_pipeline.exports.schema.collections import is_primitive
from cx_pipeline.exports.schema.fields import IfMissing, SchemaField, unstored_field
from cx_pipeline.exports.schema.groups import ParquetGroup
from cx_pipeline.exports.schema.scalars import Unstored
from cx_pipeline.exports.schema.syntax import QUOTED_NAME
from cx_pipeline.fields.paths import Keys

Records = dict[Keys, list[Any]]
"""The decoded values of each part that has columns, by the part's path."""
Lookup = Callable[[Columns, Records], list[Any]]


class RecordReader:
    def __init__(self, root: ParquetGroup, parts: list[Part]) -> None:
        # A part that a later one replaces is still checked to be there, and to be JSON.
        self._kept = [
            part
            for number, part in enumerate(parts, 1)
            if not any(is_below(part.path, later.path) for later in parts[number:])
        ]
        self._root = with_supplied(SchemaField("", root, False, IfMissing.REJECT), {part.path for part in self._kept})
        self._readers = [(part, _reader(part, self._stored_field(part))) for part in parts]
        self.variables = {part.source for part in parts if isinstance(part.source, Variable)}
        self.embeddable = {
            part.source: reader.field.codec.wire
            for part, reader in self._readers
            if isinstance(part.source, Variable)
            and part.is_json
            and isinstance(reader.field.codec, ParquetGroup)
            and sum(other.source == part.source for other in parts) == 1
        }
        """The variables that can be decoded straight into a group's shape, when they hold it rather than its text."""

    def _stored_field(self, part: Part) -> SchemaField:
        fields = fields_along(self._root, part.path) if any(part is kept for kept in self._kept) else None
        return fields[-1] if fields else unstored_field("", Unstored())

    def read(self, columns: Columns, count: int) -> tuple[Records, RecordErrors]:
        records: Records = {}
        errors: RecordErrors = {}
        for part, reader in self._readers:
            values, refused = _read(part, reader, columns, count)
            errors = {index: error.below(*part.path) for index, error in refused.items()} | errors
            if reader.field.supplied:
                records[part.path] = values
        return records, errors

    def to_arrow(self, records: Records) -> pa.RecordBatch:
        supplied = {path: values for path, values in records.items() if path}
        return pa.RecordBatch.from_struct_array(
            cast(ParquetGroup, self._root.codec).to_arrow_with(records[()], supplied)
        )

    def column_type(self, path: Keys) -> pa.DataType | None:
        """None unless the schema has a leaf at the path."""
        part = next(part for part in reversed(self._kept) if is_below(path, part.path))
        field = self._stored_field(part)
        fields = fields_along(field, path[len(part.path) :]) if field.supplied else None
        return fields[-1].codec.arrow_type if fields and is_primitive(fields[-1].codec) else None

    def lookup(self, path: Keys) -> Lookup:
        """Reads a path of the assembled record, whether or not the schema has it."""
        part = next(part for part in reversed(self._kept) if is_below(path, part.path))
        keys = path[len(part.path) :]
        field = self._stored_field(part)
        if field.supplied and (fields := fields_along(field, keys)) and is_primitive(fields[-1].codec):
            return lambda columns, records: _pluck(field, keys, records[part.path])

        probe = unstored_field("", Unstored())
        for key in reversed(keys):
            if not re.fullmatch(QUOTED_NAME, f'"{key}"'):
                raise SettingsError(f"the key {key!r} cannot be read. Use one without quotes or backslashes.")
            probe = unstored_field("", ParquetGroup([unstored_field(key, probe.codec)]))
        reader = _reader(part, probe)
        if isinstance(part.source, Variable):
            self.embeddable.pop(part.source, None)  # the group's shape would leave this path out
        return lambda columns, records: _pluck(probe, keys, _read(part, reader, columns, len(records[()]))[0])


def _reader(part: Part, field: SchemaField) -> ValueReader:
    return JsonReader(field, str(part.source), is_root=not part.path) if part.is_json else ValueReader(field)


def _read(part: Part, reader: ValueReader, columns: Columns, count: int) -> tuple[list[Any], RecordErrors]:
    if isinstance(part.source, Variable):
        return reader.read(columns[part.source])
    values, errors = reader.read([msgspec.to_builtins(part.source)])  # TOML has dates, which JSON has as text
    return values * count, dict.fromkeys(range(count), errors[0]) if errors else {}


def _pluck(field: SchemaField, keys: Keys, values: list[Any]) -> list[Any]:
    for key in keys:
        group = cast(ParquetGroup, field.codec)
        field, values = group.fields[key], group.pluck(values, key)
    return values
