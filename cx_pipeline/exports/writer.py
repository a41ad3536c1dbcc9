"""Turns messages into finished files, for both the hourly export and the stream."""

from concurrent.futures import Future, ThreadPoolExecutor

import polars as pl
import pyarrow as pa

from cx_pipeline.exports.export import Export, Tally
from cx_pipeline.exports.files.partition_files import Writers
from cx_pipeline.exports.files.rejects import Rejects, reject_summary
from cx_pipeline.exports.files.staging import Spool
from cx_pipeline.exports.records.assembler import Assembled, Assembler
from cx_pipeline.exports.records.decoding import RecordErrors
from cx_pipeline.exports.records.messages import Messages

# Small batches decode fastest, and large ones split into partitions fastest, so they are gathered in between.
_GATHERED_BYTES = 16 << 20
_GATHERED_BATCHES = 256


class ExportWriter:
    """Arrow writes the rows of earlier messages on a second thread, while this one decodes the next."""

    def __init__(self, export: Export, assembler: Assembler, spool: Spool) -> None:
        self.tally = Tally()
        self._assembler = assembler
        self._writers = Writers(export, spool, self.tally)
        self._rejects = Rejects(spool, export.settings.max_file_size)
        self._gathered: list[Assembled] = []
        self._gathered_bytes = 0
        self._writing_thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def add(self, messages: Messages) -> None:
        assembled = self._assembler.assemble(messages)
        self.tally.rows_in += assembled.rows.num_rows
        self.pass_over(assembled.not_matched)
        if assembled.misfits:
            self.reject(messages, assembled.misfits)
        if assembled.rows.num_rows:
            self._gathered.append(assembled)
            self._gathered_bytes += assembled.rows.get_total_buffer_size() + assembled.partitions.estimated_size()
        if self._gathered_bytes >= _GATHERED_BYTES or len(self._gathered) >= _GATHERED_BATCHES:
            self.hand_to_writers()

    def pass_over(self, not_matched: int) -> None:
        self.tally.rows_in += not_matched
        self.tally.not_matched += not_matched

    def reject(self, messages: Messages, misfits: RecordErrors) -> None:
        rejects = [
            {"path": misfit.path, "reason": misfit.reason} | messages.describe(index)
            for index, misfit in sorted(misfits.items())
        ]
        self._rejects.write(rejects)
        self.tally.rows_in += len(rejects)
        self.tally.rejected += len(rejects)
        self.tally.first_reject = self.tally.first_reject or reject_summary(rejects[0])
        misfits.clear()  # they would otherwise stay in memory with the gathered rows

    def hand_to_writers(self) -> None:
        self._wait_for_writers()
        if self._gathered:
            self._writing = self._writing_thread.submit(self._write, self._gathered)
            self._gathered, self._gathered_bytes = [], 0

    def _write(self, batches: list[Assembled]) -> None:
        rows = pa.concat_batches([batch.rows for batch in batches])
        partitions = pl.concat([batch.partitions for batch in batches])
        batches.clear()
        self._writers.write(rows, partitions)

    def _wait_for_writers(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def finish_older_than(self, seconds: float) -> None:
        self.hand_to_writers()
        self._wait_for_writers()
        self._writers.finish_older_than(seconds)
        self._rejects.finish_older_than(seconds)

    def close(self) -> None:
        """Finishes every file that can be, even after a failure."""
        with self._writing_thread:
            try:
                self.hand_to_writers()
            finally:
                self.finish_older_than(0)
