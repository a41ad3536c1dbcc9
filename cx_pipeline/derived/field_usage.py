"""Counts each application's values and bytes, field by field."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import polars as pl

from cx_pipeline.derived.rows import TeamRows
from cx_pipeline.fields.file_usage import read_usage
from cx_pipeline.fields.kinds import EMPTY_LIST, ROW, Field, json_kinds, overflow_cells, to_json
from cx_pipeline.storage.spill import in_parts

APPLICATION = "applicationname"
OVERFLOW = "overflow"
UNPARSED = {"raw_data": Field("data", "unparsed")}
"""A payload that is no JSON object counts as one value."""

USAGE_GROUPS = (APPLICATION, "path", "kind", "column")
WITH_KEYS = "bytes_with_keys"
_COUNTS = pl.Schema(dict.fromkeys(USAGE_GROUPS, pl.String()) | {"events": pl.Int64(), "bytes": pl.Int64()})
SCHEMA = pl.Schema({**_COUNTS, WITH_KEYS: pl.Int64()})
_FIXED_SIZES = {"long": 8, "double": 8, "boolean": 1}
_FIXED_SIZE = pl.col("kind").replace_strict(_FIXED_SIZES, default=None, return_dtype=pl.Int64)


def field_usage(batches: Iterable[pl.DataFrame], fields: Mapping[str, Field]) -> pl.DataFrame:
    """Each batch has `applicationname`, and whichever of `overflow` and the columns in `fields` it uses."""
    return pl.concat([SCHEMA.to_frame(), *_summed(_counted(batches, fields))])


def stored_usage(rows: TeamRows) -> Iterator[pl.DataFrame]:
    return _summed(counts for key in rows.files for counts in _of_file(replace(rows, files=[key])))


def _of_file(file: TeamRows) -> Iterator[pl.DataFrame]:
    """Most columns were counted when the file was written. Only the others are read."""
    columns = file.resolver.columns
    unknown = {name: columns.by_name[name] for name in file.field_columns}
    if file.source_files is None and (known := read_usage(file.snapshot.footer(file.files[0]))) is not None:
        fields = [(name, *unknown.pop(name)) for name in known["column"].unique()]
        known = known.join(
            pl.DataFrame(fields, dict.fromkeys(["column", "path", "kind"], pl.String), orient="row"), "column"
        )
        yield known.with_columns(bytes=(pl.col("events") * _FIXED_SIZE).fill_null(pl.col("bytes"))).select(*_COUNTS)
    siblings = {name for field in unknown.values() for name in columns.of_path(field.path).values()}
    batches = map(file.resolver.originals, file.row_groups({APPLICATION, OVERFLOW, *UNPARSED, *siblings}))
    yield from _counted(batches, unknown | UNPARSED)


def _counted(batches: Iterable[pl.DataFrame], fields: Mapping[str, Field]) -> Iterator[pl.DataFrame]:
    for batch in batches:
        used = {column.name for column in batch if column.null_count() < len(batch)}
        if in_columns := {name: fields[name] for name in used & fields.keys()}:
            yield _in_columns(batch, in_columns)
        if OVERFLOW in used:
            yield _in_overflow(batch)


def _summed(counts: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Where keys are ids, there are as many rows as events."""
    key = pl.col("path").str.extract(r'(\w+|\["(?:[^"\\]|\\.)*"\])$').str.strip_prefix('["').str.strip_suffix('"]')
    around = key.str.len_bytes().cast(pl.Int64) + len('"":,') + (pl.col("kind") == "string") * len('""')
    with_keys = pl.col("bytes") + pl.when(pl.col("kind") != "unparsed").then(pl.col("events") * around).otherwise(0)
    sums = (part.group_by(USAGE_GROUPS).sum().sort(USAGE_GROUPS) for part in in_parts(counts, USAGE_GROUPS))
    return (part.with_columns(with_keys.alias(WITH_KEYS)) for part in sums)


def _size(values: pl.Expr, kind: str) -> pl.Expr:
    """Of text, or of an array as JSON."""
    return (to_json(values, kind) if kind.startswith("list") else values).str.len_bytes().cast(pl.Int64)


def _by_application(batch: pl.DataFrame) -> Iterable[pl.DataFrame]:
    """An application's rows mostly lie together. Then slices do, and nothing is copied."""
    lengths = batch[APPLICATION].rle().struct.field("len")
    if len(lengths) > batch[APPLICATION].n_unique():
        return batch.partition_by(APPLICATION)
    return map(batch.slice, lengths.cum_sum() - lengths, lengths)


def _in_columns(batch: pl.DataFrame, fields: Mapping[str, Field]) -> pl.DataFrame:
    rows = []
    for part in _by_application(batch):
        application, length, nulls = part[APPLICATION][0], len(part), part.null_count().row(0, named=True)
        used = {name: field for name, field in fields.items() if nulls[name] < length}
        sized = [
            _size(pl.col(name), kind).sum().alias(name) for name, (_, kind) in used.items() if kind not in _FIXED_SIZES
        ]
        sizes = part.select(sized).row(0, named=True) if sized else {}
        for name, (path, kind) in used.items():
            events = length - nulls[name]
            rows.append((application, path, kind, name, events, sizes.get(name, events * _FIXED_SIZES.get(kind, 0))))
    return pl.DataFrame(rows, _COUNTS, orient="row")


def _in_overflow(batch: pl.DataFrame) -> pl.DataFrame:
    cells = overflow_cells(batch)
    cells = cells.with_columns(batch[APPLICATION][cells[ROW]], json_kinds(cells["text"]).replace(EMPTY_LIST, "json"))
    value, kind = pl.col("text"), pl.col("kind")
    text = pl.when(kind == "string").then(value).str.json_decode(pl.String)
    return cells.group_by(APPLICATION, "path", kind, column=pl.lit(OVERFLOW)).agg(
        events=pl.len().cast(pl.Int64), bytes=_FIXED_SIZE.fill_null(_size(text.fill_null(value), "string")).sum()
    )
