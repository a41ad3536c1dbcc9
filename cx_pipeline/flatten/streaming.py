"""Takes frames out of a streaming Polars query, and feeds frames that Python makes into a sink."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import polars as pl
from polars.io.plugins import register_io_source


def batches(rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Of a row group at most. Those are bounded in bytes, which a number of rows is not."""
    return iter(rows.collect_batches())


def lazy_frames(make: Callable[[], Iterable[pl.DataFrame]], schema: Mapping[str, pl.DataType]) -> pl.LazyFrame:
    """For sinking whole, not for queries. A frame may leave out columns, which are then null."""
    no_rows = pl.Schema(schema).to_frame()

    def frames(*_pushed_down: object) -> Iterator[pl.DataFrame]:
        return (pl.concat([no_rows, frame], how="diagonal") for frame in make())

    return register_io_source(frames, schema=no_rows.schema)


def joined(groups: Iterable[pl.DataFrame], least_bytes: int) -> Iterator[pl.DataFrame]:
    """Row groups are too small to spread the cost of each call."""
    waiting, size = [], 0.0
    for group in groups:
        waiting.append(group)
        if (size := size + group.estimated_size()) >= least_bytes:
            yield pl.concat(waiting, how="diagonal")
            waiting, size = [], 0
    if waiting:
        yield pl.concat(waiting, how="diagonal")
