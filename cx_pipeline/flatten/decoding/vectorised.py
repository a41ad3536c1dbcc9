"""Decodes the documents that conform to one shape, in Polars."""

from collections.abc import Iterator

import polars as pl

from cx_pipeline.field_paths import Keys, format_path
from cx_pipeline.flatten.decoding.guard import count_members, guard_pattern
from cx_pipeline.flatten.decoding.shapes import NULL, NUMBER, OBJECT, Shape
from cx_pipeline.flatten.decoding.strict_json import parse_objects
from cx_pipeline.flatten.fields import DTYPES, Field, spread

_SLICE_BYTES = 1 << 20  # the decoder is twice as fast while its work stays in the processor's cache
_LARGEST_GUARDED_WHOLE = 1e15


class ShapeDecoder:
    def __init__(self, shape: Shape, root: str) -> None:
        self._shape = shape
        self._root = root
        self._guard = guard_pattern(shape)
        self._dtype = self._struct(())
        self.top_keys = frozenset(keys[0] for keys in shape.members)

    def decode(self, texts: pl.Series) -> tuple[pl.Series, pl.DataFrame]:
        """Which texts were decoded, and a row for each of those. Null texts never are."""
        accepted = texts.str.contains(self._guard).fill_null(False)
        if not accepted.any() or not self._dtype.fields:
            return accepted & False, pl.DataFrame()
        try:
            decoded = self._decode(texts.filter(accepted))
        except pl.exceptions.ComputeError:  # a stray comma, or a number of hundreds of digits
            valid = pl.Series([parsed is not None for parsed in parse_objects(texts.filter(accepted))])
            if valid.all():
                return accepted & False, pl.DataFrame()
            return self.decode(texts.set(accepted & ~_among(accepted, valid), None))
        members = list(self._members(decoded, ()))
        columns = [column for keys, values in members for column in self._columns(keys, values)]
        frame = pl.DataFrame(columns or None, height=len(decoded))
        if self._shape.order:
            return accepted, frame
        found = sum(values.is_not_null().cast(pl.UInt32) for _, values in members)
        no_key_repeats = count_members(texts.filter(accepted)) == found
        return _among(accepted, no_key_repeats), frame.filter(no_key_repeats)

    def _decode(self, texts: pl.Series) -> pl.Series:
        return pl.concat([part.str.json_decode(self._dtype) for part in slices(texts, _SLICE_BYTES)])

    def _struct(self, parent: Keys) -> pl.Struct:
        fields: dict[str, pl.DataType] = {}
        for keys in self._shape.children(parent):
            kind = self._shape.members[keys]
            if kind == OBJECT:
                if (struct := self._struct(keys)).fields:
                    fields[keys[-1]] = struct
            elif kind != NULL:
                fields[keys[-1]] = DTYPES["double" if kind == NUMBER else kind]
        return pl.Struct(fields)

    def _members(self, objects: pl.Series, parent: Keys) -> Iterator[tuple[Keys, pl.Series]]:
        for values in objects.struct.unnest().get_columns():
            if values.null_count() < len(values):
                keys = (*parent, values.name)
                yield keys, values
                if self._shape.members[keys] == OBJECT:
                    yield from self._members(values, keys)

    def _columns(self, keys: Keys, values: pl.Series) -> list[pl.Series]:
        path, kind = format_path((self._root, *keys)), self._shape.members[keys]
        if kind != NUMBER:
            return [] if kind == OBJECT else [values.alias(Field(path, kind).key)]
        number = pl.lit(values)
        negative_zero = (1 / number) == float("-inf")
        whole = (number == number.floor()) & (number.abs() < _LARGEST_GUARDED_WHOLE) & ~negative_zero
        return pl.select(
            pl.when(whole).then(number).cast(pl.Int64).alias(Field(path, "long").key),
            pl.when(~whole).then(number).alias(Field(path, "double").key),
        ).get_columns()


def _among(chosen: pl.Series, passed: pl.Series) -> pl.Series:
    """A mask over all rows, from `passed`, which has an entry for each chosen row."""
    return spread(passed, chosen.arg_true(), len(chosen)).fill_null(False)


def slices(texts: pl.Series, size: int, most_rows: int | None = None) -> Iterator[pl.Series]:
    """Consecutive parts of about `size` bytes."""
    rows = max(1, len(texts) * size // max(size, int(texts.str.len_bytes().cast(pl.Int64).sum())))
    rows = min(rows, most_rows or rows)
    return (texts.slice(start, rows) for start in range(0, len(texts), rows))
