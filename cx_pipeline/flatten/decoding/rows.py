"""The row parser: right for any document, at about half the speed of the vectorised path and on one core.

Documents are parsed one by one, but taken apart a key at a time, so that the loops run in C.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, compress, repeat
from operator import is_not
from typing import Any, NamedTuple

import msgspec
import polars as pl

from cx_pipeline.collector import collector_paused
from cx_pipeline.fields.kinds import DTYPES, LONG_RANGE, RARE, ROW, Field, from_json, kind_of, lists_by_row, spread
from cx_pipeline.fields.paths import step
from cx_pipeline.flatten.decoding.strict_json import Document, parse_objects

_COMMON_KEY_SHARE = 8  # a key in one object of so many is looked up in all of them
_COLUMN_SHARE = 64  # a field in one row of so many gets a column of the frame
_MOST_COLUMNS = 512
_encode = msgspec.json.encode


class _Found(NamedTuple):
    field: Field
    rows: Sequence[int]
    values: list[Any]


def decode_rows(texts: pl.Series, root: str, always_columns: Collection[str] = ()) -> pl.DataFrame:
    """One row for each text. A text that is no strict object is the string field at the root itself.

    `always_columns` are lower-case paths that must not be listed as rare.
    """
    with collector_paused():
        return frame_of(parse_objects(texts), texts, root, always_columns)


def frame_of(
    documents: Sequence[Document | None], texts: pl.Series, root: str, always_columns: Collection[str] = ()
) -> pl.DataFrame:
    height = len(documents)
    columns = []
    if None in documents:
        unparsed = pl.Series([row for row, document in enumerate(documents) if document is None], dtype=pl.UInt32)
        # Through a list, so that a few texts do not keep their whole batch in memory.
        kept = pl.Series(Field(root, "string").key, texts.gather(unparsed).to_list(), dtype=pl.String)
        columns.append(spread(kept, unparsed, height))
    rare = []
    for found in _members(root, *_without_nulls(range(height), documents)):
        common = len(found.rows) * _COLUMN_SHARE >= height and len(columns) < _MOST_COLUMNS
        if common or found.field.path.lower() in always_columns:
            columns.append(_column(found, height))
        else:
            rare.append(found)
    if rare:
        columns.append(_rare_column(rare, height).alias(f"{RARE}_{root}"))
    return pl.DataFrame(columns or None, height=height)


def _without_nulls(rows: Sequence[int], values: Sequence[Any]) -> tuple[Sequence[int], list[Any]]:
    present = list(map(is_not, values, repeat(None)))
    return list(compress(rows, present)), list(compress(values, present))


def _members(path: str, rows: Sequence[int], objects: list[Document]) -> Iterator[_Found]:
    uses = Counter(chain.from_iterable(objects))
    common = {key for key, count in uses.items() if count * _COMMON_KEY_SHARE >= len(objects)}
    holders: dict[str, list[int]] = defaultdict(list)
    if len(common) < len(uses):
        for index, item in enumerate(objects):
            for key in item.keys() - common:
                holders[key].append(index)
    for key in uses:
        if key in common:
            yield from _by_kind(path + step(key), rows, list(map(dict.get, objects, repeat(key))))
        else:
            indexes = holders[key]
            yield from _by_kind(path + step(key), [rows[i] for i in indexes], [objects[i][key] for i in indexes])


def _by_kind(path: str, rows: Sequence[int], values: list[Any]) -> Iterator[_Found]:
    types = set(map(type, values))
    if type(None) in types:
        types.remove(type(None))
        rows, values = _without_nulls(rows, values)
    if types == {dict}:
        yield from _members(path, rows, values)
    elif types in ({str}, {float}, {bool}) or (
        types == {int} and min(values) in LONG_RANGE and max(values) in LONG_RANGE
    ):
        yield _Found(Field(path, kind_of(values[0])), rows, values)
    else:
        kinds = ["object" if type(value) is dict else kind_of(value) for value in values]
        for kind in dict.fromkeys(kinds):
            chosen = list(map(kind.__eq__, kinds))
            its_rows, its_values = list(compress(rows, chosen)), list(compress(values, chosen))
            if kind == "object":
                yield from _members(path, its_rows, its_values)
            else:
                yield _Found(Field(path, kind), its_rows, its_values)


def _json_texts(values: list[Any]) -> pl.Series:
    return pl.Series(list(map(_encode, values)), dtype=pl.Binary).cast(pl.String)


def _column(found: _Found, height: int) -> pl.Series:
    key, kind = found.field.key, found.field.kind
    if kind == "json" or kind.startswith("list"):  # Polars builds lists faster from JSON than from Python lists
        return spread(from_json(_json_texts(found.values), kind), pl.Series(found.rows), height).alias(key)
    values = found.values
    if len(values) < height:
        values = [None] * height
        for row, value in zip(found.rows, found.values, strict=True):
            values[row] = value
    return pl.Series(key, values, dtype=DTYPES[kind])


def _rare_column(rare: list[_Found], height: int) -> pl.Series:
    cells = {
        ROW: pl.Series(list(chain.from_iterable(found.rows for found in rare)), dtype=pl.UInt32),
        "field": pl.Series(list(chain.from_iterable(repeat(found.field.key, len(found.rows)) for found in rare))),
        "text": _json_texts(list(chain.from_iterable(found.values for found in rare))),
    }
    return lists_by_row(pl.DataFrame(cells), height)
