"""One Parquet file that is being written."""

import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cx_pipeline.storage.local import explained_os_errors

_BYTES_PER_ARRAY = 512  # what Arrow spends beside the values, which is most of a trickle's memory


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
