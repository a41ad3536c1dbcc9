"""Turns messages into finished files, for both the hourly export and the stream."""

from concurrent.futures import Future, ThreadPoolExecutor

import polars as pl
import pyarrow as pa

from cx_pipeline.exports.export import Export, ExportCounts
from cx_pipeline.exports.files.partition_files import PartitionFiles
from cx_pipeline.exports.files.rejects import Rejects, reject_summary
from cx_pipeline.exports.files.staging import StagingArea
from cx_pipeline.exports.records.assembler import Assembled, Assembler
from cx_pipeline.exports.records.decoding import RecordErrors
from cx_pipeline.exports.records.messages import Messages

# Small batches decode fastest, and large ones split into partitions fastest, so they are buffered in between.
_BUFFERED_BYTES = 16 << 20
_BUFFERED_BATCHES = 256


class ExportWriter:
    """Arrow writes the rows of earlier messages on a second thread, while this one decodes the next."""

    def __init__(self, export: Export, assembler: Assembler, staging: StagingArea) -> None:
        self.counts = ExportCounts()
        self._assembler = assembler
        self._files = PartitionFiles(export, staging, self.counts)
        self._rejects = Rejects(staging, export.settings.max_file_size)
        self._buffered: list[Assembled] = []
        self._buffered_bytes = 0
        self._writing_thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def add(self, messages: Messages) -> None:
        assembled = self._assembler.assemble(messages)
        self.counts.rows_in += assembled.rows.num_rows
        self.count_not_matched(assembled.not_matched)
        if assembled.errors:
            self.reject(messages, assembled.errors)
        if assembled.rows.num_rows:
            self._buffered.append(assembled)
            self._buffered_bytes += assembled.rows.get_total_buffer_size() + assembled.partitions.estimated_size()
        if self._buffered_bytes >= _BUFFERED_BYTES or len(self._buffered) >= _BUFFERED_BATCHES:
            self.start_writing()

    def count_not_matched(self, not_matched: int) -> None:
        self.counts.rows_in += not_matched
        self.counts.not_matched += not_matched

    def reject(self, messages: Messages, errors: RecordErrors) -> None:
        rejects = [
            {"path": error.path, "reason": error.reason} | messages.describe(index)
            for index, error in sorted(errors.items())
        ]
        self._rejects.write(rejects)
        self.counts.rows_in += len(rejects)
        self.counts.rejected += len(rejects)
        self.counts.first_reject = self.counts.first_reject or reject_summary(rejects[0])
        errors.clear()  # they would otherwise stay in memory with the buffered rows

    def start_writing(self) -> None:
        self._wait_for_writing()
        if self._buffered:
            self._writing = self._writing_thread.submit(self._write, self._buffered)
            self._buffered, self._buffered_bytes = [], 0

    def _write(self, batches: list[Assembled]) -> None:
        rows = pa.concat_batches([batch.rows for batch in batches])
        partitions = pl.concat([batch.partitions for batch in batches])
        batches.clear()
        self._files.write(rows, partitions)

    def _wait_for_writing(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def finish_older_than(self, seconds: float) -> None:
        self.start_writing()
        self._wait_for_writing()
        self._files.finish_older_than(seconds)
        self._rejects.finish_older_than(seconds)

    def close(self) -> None:
        """Finishes every file that can be, even after a failure."""
        with self._writing_thread:
            try:
                self.start_writing()
            finally:
                self.finish_older_than(0)
