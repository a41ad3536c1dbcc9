"""Messages in, finished files out: what the hourly export and the stream share."""

from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from cx_pipeline.partitioner.export import Export
from cx_pipeline.partitioner.files.rejects import Rejects
from cx_pipeline.partitioner.files.spool import Spool
from cx_pipeline.partitioner.files.writers import Writers
from cx_pipeline.partitioner.records.assembler import Assembled, Assembler
from cx_pipeline.partitioner.records.decoding import Misfits
from cx_pipeline.partitioner.records.messages import Messages

# Small batches decode fastest, and large ones split into partitions fastest, so they are gathered in between.
_GATHERED_BYTES = 32 << 20
_GATHERED_BATCHES = 256


@dataclass
class Tally:
    """`rows_in` is the sum of the next three."""

    rows_in: int = 0
    not_matched: int = 0
    written: int = 0
    rejected: int = 0
    files: int = 0
    bytes: int = 0
    first_reject: str | None = None
    """Its path and reason."""

    @property
    def reject_rate(self) -> float:
        """Among the messages that the matcher did not turn away."""
        return self.rejected / (self.written + self.rejected or 1)


class Pipeline:
    def __init__(self, export: Export, assembler: Assembler, spool: Spool) -> None:
        self.tally = Tally()
        self._assembler = assembler
        self._writers = Writers(export, spool)
        self._rejects = Rejects(spool, export.settings.max_file_size)
        self._gathered: list[Assembled] = []
        self._gathered_bytes = 0

    def add(self, messages: Messages) -> None:
        assembled = self._assembler.assemble(messages)
        self.tally.rows_in += assembled.not_matched + assembled.rows.num_rows
        self.tally.not_matched += assembled.not_matched
        self.tally.written += assembled.rows.num_rows
        if assembled.misfits:
            self.reject(messages, assembled.misfits)
        if assembled.rows.num_rows:
            self._gathered.append(assembled)
            self._gathered_bytes += assembled.rows.get_total_buffer_size() + assembled.partitions.estimated_size()
        if self._gathered_bytes >= _GATHERED_BYTES or len(self._gathered) >= _GATHERED_BATCHES:
            self.hand_to_writers()

    def reject(self, messages: Messages, misfits: Misfits) -> None:
        rejects = [
            {"path": misfit.path, "reason": misfit.reason} | messages.describe(index)
            for index, misfit in sorted(misfits.items())
        ]
        self._rejects.write(rejects)
        self.tally.rows_in += len(rejects)
        self.tally.rejected += len(rejects)
        self.tally.first_reject = self.tally.first_reject or "{path}: {reason}".format_map(rejects[0]).lstrip(": ")
        misfits.clear()  # they would otherwise stay in memory with the gathered rows

    def hand_to_writers(self) -> None:
        if self._gathered:
            rows = pa.concat_batches([batch.rows for batch in self._gathered])
            partitions = pl.concat([batch.partitions for batch in self._gathered])
            self._gathered, self._gathered_bytes = [], 0
            self._writers.write(rows, partitions)

    def finish_older_than(self, seconds: float) -> None:
        self.hand_to_writers()
        self._rejects.finish_older_than(seconds)
        self._writers.finish_older_than(seconds)
        self.tally.files, self.tally.bytes = self._writers.files, self._writers.bytes

    def finish(self) -> None:
        self.finish_older_than(0)
