"""A query's rows, kept in a temporary file until all are known.

So a query can start over when a file is replaced under it, and one that fails has printed nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import duckdb
import pyarrow as pa

from cx_pipeline.errors import UsageError

_BATCH_VALUES = 200_000
_MOST_BATCH_ROWS = 4096


@dataclass(frozen=True)
class Answer:
    columns: list[str]
    path: Path | None = None
    notices: Sequence[str] = ()
    """What the answer leaves out."""

    @classmethod
    def keep(cls, relation: duckdb.DuckDBPyRelation | None, scratch: Path) -> Self:
        """A statement such as SET has no relation, and its answer no columns."""
        if relation is None:
            return cls([])
        columns, path = _distinct(relation.columns), scratch / "answer.arrow"
        reader = relation.to_arrow_reader(min(_MOST_BATCH_ROWS, _BATCH_VALUES // len(columns) + 1))
        with reader, pa.ipc.new_stream(path, reader.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as file:
            for batch in reader:
                file.write_batch(batch)
        return cls(columns, path)

    def rows(self) -> Iterator[tuple[Any, ...]]:
        if self.path:
            with pa.OSFile(str(self.path)) as file:
                for batch in pa.ipc.open_stream(file):
                    yield from zip(*map(_values, batch.columns), strict=True)


def _distinct(names: list[str]) -> list[str]:
    """A JSON object would keep only one of two columns with the same name."""
    distinct: dict[str, None] = {}
    for name in names:
        candidate, uses = name, 0
        while candidate in distinct or (uses and candidate in names):
            uses += 1
            candidate = f"{name}_{uses}"
        distinct[candidate] = None
    return list(distinct)


def _values(column: pa.Array) -> list[Any]:
    try:
        values: list[Any] = column.to_pylist(maps_as_pydicts="strict")
    except (OverflowError, ValueError, TypeError) as error:  # such as a time after the year 9999
        raise UsageError(f"A value of type {column.type} cannot be printed: {error}. Cast it to VARCHAR.") from None
    if pa.types.is_decimal(column.type) and not column.type.scale:  # DuckDB's type for a sum of integers
        return [None if value is None else int(value) for value in values]
    if pa.types.is_interval(column.type):
        return [None if value is None else _interval_text(*value) for value in values]
    return values


def _interval_text(months: int, days: int, nanoseconds: int) -> str:
    rest = timedelta(days=days, microseconds=nanoseconds // 1000)
    return (f"{months} months, " if months else "") + ("-" if rest.days < 0 else "") + str(abs(rest))
