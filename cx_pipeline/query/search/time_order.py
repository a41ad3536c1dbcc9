"""Holds events until no earlier one can turn up, in bounded memory."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import polars as pl

from cx_pipeline.plain_text import sql_string

ORDER = ("timestamp", "source_file", "source_row")

_MEMORY_BYTES = 64 << 20
_BATCH_ROWS = 4096


class TimeOrder:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._held: list[pl.DataFrame] = []
        self._held_bytes = 0.0
        self._spilled: list[Path] = []
        self._spills = 0
        self._earliest: datetime | None = None

    def add(self, events: pl.DataFrame) -> None:
        self._held.append(events)
        self._held_bytes += events.estimated_size()
        self._earliest = min(filter(None, [self._earliest, events.select(pl.min("timestamp")).item()]), default=None)
        if self._held_bytes > _MEMORY_BYTES:
            self._spill()

    def take(self, before: datetime | None) -> Iterator[pl.DataFrame]:
        """Those before a time or, with None, all. Events without a time come last."""
        if before and not (self._earliest and self._earliest < before):
            return
        self._earliest = None
        is_due = (pl.col("timestamp") < before).fill_null(False) if before else pl.lit(True)
        for events in self._in_order():
            if len(later := events.filter(~is_due)):
                self.add(later)
            yield events.filter(is_due)

    def _in_order(self) -> Iterator[pl.DataFrame]:
        if not self._spilled:
            yield from [self._drained().sort(ORDER, nulls_last=True)] if self._held else ()
            return
        from cx_pipeline.lake.engine import connect  # DuckDB sorts more than fits in memory, and is slow to import

        if self._held:
            self._spill()
        paths, self._spilled = self._spilled, []
        files = ", ".join(sql_string(str(path)) for path in paths)
        with connect(self._scratch) as connection:
            rows = connection.sql(
                f"FROM read_parquet([{files}], hive_partitioning = false) ORDER BY {', '.join(ORDER)}"
            )
            yield from map(pl.DataFrame, rows.to_arrow_reader(_BATCH_ROWS))
        for path in paths:
            path.unlink()

    def _spill(self) -> None:
        self._spills += 1
        self._spilled.append(path := self._scratch / f"{self._spills}.parquet")
        self._drained().write_parquet(path, compression="lz4", row_group_size=_BATCH_ROWS)

    def _drained(self) -> pl.DataFrame:
        held, self._held, self._held_bytes = self._held, [], 0
        return pl.concat(held)
