"""Decodes the documents of one shape with Arrow's JSON reader.

Given a schema, it raises an error on an unknown or repeated key, a wrong kind, a cut integer and bad JSON. What it lets
through is checked here: rows that run together, a large integer read as a double, and a null in a list.
"""

from collections.abc import Iterator
from functools import cached_property

import polars as pl
import pyarrow as pa
import pyarrow.json

from cx_pipeline.fields.kinds import EMPTY_LIST, EXACT_IN_DOUBLE, ROW, Field
from cx_pipeline.fields.paths import Keys, format_path
from cx_pipeline.flatten.decoding.guard import Braces, guard_pattern
from cx_pipeline.flatten.decoding.shapes import NULL, NUMBER, OBJECT, Shape

_SCALARS = {"string": pa.string(), "long": pa.int64(), "double": pa.float64(), "boolean": pa.bool_()}
_TYPES = {
    **_SCALARS,
    **{f"list<{kind}>": pa.list_(item) for kind, item in _SCALARS.items()},
    NUMBER: pa.float64(),
    NULL: pa.null(),
    EMPTY_LIST: pa.list_(pa.string()),
}
_READING = pyarrow.json.ReadOptions(use_threads=False, block_size=512 << 10)  # stays in the processor's cache
_FEWEST_TO_HALVE = 256
_EMPTY = pl.Series([""])
_NO_COPY = pl.CompatLevel.newest()


class ShapeDecoder:
    def __init__(self, shape: Shape, root: str, mix_numbers: bool, braces: Braces) -> None:
        self._braces = braces
        self._shape = shape
        self._root = root
        self._parsing = pyarrow.json.ParseOptions(
            pa.schema({"_": pa.struct(self._fields(()))}), unexpected_field_behavior="error"
        )
        # Only the guard can tell 4 from 4.0. Otherwise it is skipped for as long as every document fits.
        self._needs_guard = not mix_numbers and "double" in shape.members.values()
        self.top_keys = frozenset(keys[0] for keys in shape.members)

    def decode(self, texts: pl.Series) -> pl.DataFrame:
        """A row for each text that it could decode, with the text's position in the column `row`."""
        rows = pl.int_range(len(texts), dtype=pl.UInt32, eager=True).alias(ROW)
        if not self._needs_guard:
            if not texts.has_nulls() and (objects := self._read(texts)):
                return self._frame(objects, rows)
            self._needs_guard = True
        likely = texts.str.contains(self._guard) if self._shape.can_be_guarded else texts.is_not_null()
        parts = list(self._read_around_errors(texts.filter(likely), rows.filter(likely)))
        if not parts:
            return pl.DataFrame()
        chunks = [chunk for objects, _ in parts for chunk in objects.chunks]
        return self._frame(pa.chunked_array(chunks), pl.concat(rows for _, rows in parts))

    @cached_property
    def _guard(self) -> str:
        return guard_pattern(self._shape, self._braces)

    def _fields(self, parent: Keys) -> list[pa.Field]:
        kinds = {keys: self._shape.members[keys] for keys in self._shape.children(parent)}
        return [
            pa.field(keys[-1], pa.struct(self._fields(keys)) if kind == OBJECT else _TYPES[kind])
            for keys, kind in kinds.items()
        ]

    def _read(self, texts: pl.Series) -> pa.ChunkedArray | None:
        """Each text is put inside an object of its own. None can then join the next, since "}" and "{" never meet in
        JSON, so as many objects as texts means one each.
        """
        opening, closing = self._braces
        between = f'{closing}}}\n{{"_":{opening}'
        joined = pl.concat([_EMPTY, texts.alias(""), _EMPTY]).str.join(between).to_arrow(compat_level=_NO_COPY)
        lines = joined.buffers()[-1][len(closing) + 2 : -len(opening) - 5]
        try:
            objects = pyarrow.json.read_json(pa.BufferReader(lines), _READING, self._parsing)["_"]
        except pa.ArrowInvalid:
            return None
        return objects if len(objects) == len(texts) and not objects.null_count else None

    def _read_around_errors(self, texts: pl.Series, rows: pl.Series) -> Iterator[tuple[pa.ChunkedArray, pl.Series]]:
        if len(texts) and (objects := self._read(texts)):
            yield objects, rows
        elif len(texts) >= _FEWEST_TO_HALVE:
            for half in slice(len(texts) // 2), slice(len(texts) // 2, None):
                yield from self._read_around_errors(texts[half], rows[half])

    def _frame(self, objects: pa.ChunkedArray, rows: pl.Series) -> pl.DataFrame:
        leaves = dict(self._leaves((), objects))
        if not leaves:
            return rows.to_frame()
        frame = pl.DataFrame(pa.table({field.key: values for field, values in leaves.items()})).hstack([rows])
        doubts = [doubt for field in leaves if (doubt := _doubt(field)) is not None]
        if doubts and (doubtful := frame.select(pl.any_horizontal(doubts)).to_series()).any():
            frame = frame.filter(~doubtful.fill_null(False))
        if mixed := [field for field in leaves if field.kind == NUMBER]:
            frame = frame.with_columns(part for field in mixed for part in _by_kind(field)).drop(
                field.key for field in mixed
            )
        return frame

    def _leaves(self, parent: Keys, objects: pa.ChunkedArray) -> Iterator[tuple[Field, pa.ChunkedArray]]:
        for keys, values in zip(self._shape.children(parent), objects.flatten(), strict=True):
            if values.null_count < len(values):
                kind = self._shape.members[keys]
                if kind == OBJECT:
                    yield from self._leaves(keys, values)
                else:
                    yield Field(format_path((self._root, *keys)), kind), values


def _doubt(field: Field) -> pl.Expr | None:
    """True where a value may not be what its text said, or is of another kind."""
    values = pl.col(field.key)
    if field.kind in ("double", NUMBER):
        return values.abs() >= EXACT_IN_DOUBLE
    if field.kind == EMPTY_LIST:
        return values.list.len() > 0
    if not field.kind.startswith("list"):
        return None
    has_null = values.list.eval(pl.element().is_null()).list.any()
    if field.kind == "list<double>":
        return has_null | (values.list.max() >= EXACT_IN_DOUBLE) | (values.list.min() <= -EXACT_IN_DOUBLE)
    return has_null


def _by_kind(field: Field) -> list[pl.Expr]:
    number = pl.col(field.key)
    whole = (number == number.floor()) & (1 / number != float("-inf"))  # a long has no -0
    return [
        pl.when(whole).then(number).cast(pl.Int64).alias(Field(field.path, "long").key),
        pl.when(~whole).then(number).alias(Field(field.path, "double").key),
    ]
