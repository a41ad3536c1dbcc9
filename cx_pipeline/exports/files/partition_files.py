"""The open Parquet files of an export: one for each partition, rolled by size and age, within bounded memory."""

import time
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from cx_pipeline.errors import StorageError
from cx_pipeline.exports.export import Export, ExportCounts
from cx_pipeline.exports.files.staging import StagingArea
from cx_pipeline.storage.local import explained_os_errors

_BYTES_PER_ARRAY = 512  # Arrow's overhead, which is most of the memory when rows arrive a few at a time

MAX_BUFFERED_BYTES = 256 << 20
MAX_COLUMN_CHUNKS = 100_000
_CLOSING_THREADS = 4


class PartitionFile:
    def __init__(self, path: Path, schema: pa.Schema, leaves: int) -> None:
        self.path = path
        self.opened = time.monotonic()
        self.rows = 0
        self.size = 0
        self.column_chunks = 0
        """Each stays in memory as metadata until the footer is written."""
        self.buffered_rows = 0
        self.buffered_bytes = 0
        self._schema = schema
        self._leaves = leaves
        self._buffer: list[pa.RecordBatch] = []
        self._writer: pq.ParquetWriter | None = None
        with explained_os_errors("write", path):
            path.touch()  # after a crash, it shows that rows were lost

    def add(self, rows: pa.RecordBatch) -> None:
        self._buffer.append(rows)
        self.rows += rows.num_rows
        self.buffered_rows += rows.num_rows
        self.buffered_bytes += rows.get_total_buffer_size() + self._leaves * _BYTES_PER_ARRAY

    def write_row_group(self) -> None:
        if not self._buffer:
            return
        with explained_os_errors("write", self.path):
            if self._writer is None:
                self._writer = pq.ParquetWriter(
                    self.path, self._schema, compression="zstd", compression_level=1, store_decimal_as_integer=True
                )
            self._writer.write_table(pa.Table.from_batches(self._buffer), row_group_size=self.buffered_rows)
            self.size = self.path.stat().st_size
        self.column_chunks += self._leaves
        self._buffer, self.buffered_rows, self.buffered_bytes = [], 0, 0

    def close(self) -> None:
        self.write_row_group()
        if self._writer:
            with explained_os_errors("write", self.path):
                self._writer.close()
                self.size = self.path.stat().st_size


class PartitionFiles:
    def __init__(self, export: Export, staging: StagingArea, counts: ExportCounts) -> None:
        self._settings = export.settings
        self._schema = export.arrow_schema
        self._leaves = export.schema.leaves
        self._staging = staging
        self._open: OrderedDict[str, PartitionFile] = OrderedDict()
        """The least recently used first."""
        self._counts = counts

    def write(self, rows: pa.RecordBatch, partitions: pl.Series) -> None:
        """Rows keep their order within a partition."""
        groups = partitions.to_frame("partition").with_row_index("rows").group_by("partition").agg("rows")
        groups = groups.sort(pl.col("rows").list.last())
        by_last_use = dict(zip(groups["partition"], groups["rows"].to_arrow(), strict=True))
        # Open files get their rows before any of them can be evicted.
        for partition in sorted(by_last_use, key=lambda partition: partition not in self._open):
            self._append(partition, rows, by_last_use[partition].values)
        for partition in by_last_use:
            if partition in self._open:
                self._open.move_to_end(partition)
        self._bound_memory()

    def _append(self, partition: str, rows: pa.RecordBatch, positions: pa.Array) -> None:
        while len(positions):
            file = self._file_of(partition)
            room = min(len(positions), self._settings.max_rowgroup_size - file.buffered_rows)
            file.add(rows.take(positions[:room]))  # a copy: a slice would keep the whole batch in memory
            positions = positions[room:]
            if file.buffered_rows == self._settings.max_rowgroup_size:
                self._write_row_group(partition)

    def _file_of(self, partition: str) -> PartitionFile:
        if partition not in self._open:
            if 0 < self._settings.max_writers <= len(self._open):
                self._finish([next(iter(self._open))])
            self._open[partition] = PartitionFile(self._staging.new_file(partition), self._schema, self._leaves)
        self._open.move_to_end(partition)
        return self._open[partition]

    def _write_row_group(self, partition: str) -> None:
        file = self._open[partition]
        try:
            file.write_row_group()
        except StorageError:
            del self._open[partition]  # closing it would add a footer and make a partial file look complete
            raise
        if file.size >= self._settings.max_file_size or file.column_chunks >= MAX_COLUMN_CHUNKS:
            self._finish([partition])

    def _bound_memory(self) -> None:
        excess = sum(file.buffered_bytes for file in self._open.values()) - MAX_BUFFERED_BYTES
        for partition in sorted(self._open, key=lambda partition: -self._open[partition].buffered_bytes):
            if excess <= 0:
                break
            excess -= self._open[partition].buffered_bytes
            self._write_row_group(partition)
        while sum(file.column_chunks for file in self._open.values()) > MAX_COLUMN_CHUNKS:
            self._finish([max(self._open, key=lambda partition: self._open[partition].column_chunks)])

    def finish_older_than(self, seconds: float) -> None:
        now = time.monotonic()
        self._finish([partition for partition, file in self._open.items() if now - file.opened >= seconds])

    def _finish(self, partitions: list[str]) -> None:
        files = [self._open.pop(partition) for partition in partitions]
        with ThreadPoolExecutor(_CLOSING_THREADS) as pool:
            closings = [pool.submit(self._close, file) for file in files]  # one failure does not stop the others
        for file, closing in zip(files, closings, strict=True):
            if not closing.exception():
                self._counts.files += 1
                self._counts.written += file.rows
                self._counts.bytes += file.size
        for closing in closings:
            closing.result()

    def _close(self, file: PartitionFile) -> None:
        file.close()
        self._staging.finished(file.path)
