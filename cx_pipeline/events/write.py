"""Reads source files, decodes them on all cores, claims their columns, and writes them as data files."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import msgspec
import polars as pl

from cx_pipeline.archive.reading import ArchiveReader, Batch
from cx_pipeline.concurrency import map_ahead
from cx_pipeline.events.plan import HourPlan
from cx_pipeline.events.spool import Spool
from cx_pipeline.fields.columns import FieldColumns, column_metadata
from cx_pipeline.fields.kinds import DTYPES, Field
from cx_pipeline.flatten.column_budget import ColumnBudget
from cx_pipeline.flatten.field_counts import FieldCounts
from cx_pipeline.flatten.layout import Layout
from cx_pipeline.flatten.packed import Packed
from cx_pipeline.flatten.pieces import Flattener
from cx_pipeline.flatten.streaming import lazy_frames
from cx_pipeline.lake.table import Snapshot
from cx_pipeline.lake.transaction import DataFile, FileWriter, NewColumns, claim_columns
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.fields import FieldSettings
from cx_pipeline.storage import Store, StoredFile

FILE_BYTES = 2 << 30
"""Of decoded values; about 250 MB of Parquet. An hour with more is written in rounds, so the spool stays this small."""

BATCHES_BYTES = 80 << 20
"""Of source text, over all threads. Larger batches spread the cost of each call, and smaller ones stay in cache."""

_MOST_THREADS = 8


def _threads() -> int:
    return min(pl.thread_pool_size(), _MOST_THREADS)


@dataclass(frozen=True)
class _Piece:
    team: str
    application: str
    rows: int
    payload_bytes: int
    field_keys: set[str]
    take: Callable[[], pl.DataFrame]


class WrittenPart(msgspec.Struct, frozen=True):
    """What became of some of a plan's source files."""

    files: list[DataFile]
    source_rows: dict[str, int]
    new_columns: list[str]


def write_part(context: RunContext, plan: HourPlan, sources: Sequence[StoredFile]) -> WrittenPart:
    """Parts of one plan may be written in any order, and by different processes."""
    with FileWriter(context.events, plan.hour, plan.base) as files:
        writer = _EventsWriter(files, context.settings.fields)
        source_rows = writer.write(context.archive.store, sources)
    return WrittenPart(files.written, source_rows, writer.new_columns)


class _EventsWriter:
    def __init__(self, files: FileWriter, settings: FieldSettings) -> None:
        self._files = files
        self._settings = settings
        self._flattener = Flattener()
        self._field_counts = FieldCounts(settings, FieldColumns.from_metadata(files.table.snapshot.metadata))
        self._budget = ColumnBudget(settings)
        self.new_columns: list[str] = []

    def write(self, store: Store, files: Sequence[StoredFile]) -> dict[str, int]:
        """Returns the number of rows of each file."""
        reader = ArchiveReader(store)
        written = 0
        with closing(reader.batches(files, BATCHES_BYTES // _threads())) as batches:
            while True:
                with Spool() as spool:
                    if not (pieces := self._decode_round(batches, spool)):
                        break
                    written += self._write_round(pieces)
        if written != sum(reader.footer_rows.values()):
            raise RuntimeError(f"{written} rows were written for {sum(reader.footer_rows.values())} that were read")
        return reader.footer_rows

    def _decode_round(self, batches: Iterator[Batch], spool: Spool) -> list[_Piece]:
        def decode(batch: Batch) -> list[_Piece]:
            return [self._keep(batch.team, packed, spool) for packed in self._flattener.pieces(batch.rows)]

        def until_full() -> Iterator[Batch]:
            while spool.size < FILE_BYTES and (batch := next(batches, None)):
                yield batch

        return [piece for pieces in map_ahead(decode, until_full(), _threads()) for piece in pieces]

    def _keep(self, team: str, packed: Packed, spool: Spool) -> _Piece:
        frame = packed.unpacked()
        application, size = frame["applicationname"][0] or "", int(frame["payload_bytes"].sum())
        return _Piece(team, application, len(frame), size, self._field_counts.add(frame), spool.put(packed))

    def _write_round(self, pieces: Iterable[_Piece]) -> int:
        self.new_columns += claim_columns(self._files.table, self._missing_columns)
        columns = FieldColumns.from_metadata(self._files.table.snapshot.metadata)
        by_team: dict[str, list[_Piece]] = defaultdict(list)
        # An application's rows stay together, so that row groups compress well and prune by application.
        for piece in sorted(pieces, key=lambda piece: piece.application):
            by_team[piece.team].append(piece)
        written = 0
        for team, its_pieces in by_team.items():
            row_bytes = sum(piece.payload_bytes for piece in its_pieces) // sum(piece.rows for piece in its_pieces)
            written += self._files.write(team, self._rows(its_pieces, columns), max(1, row_bytes))
        return written

    def _missing_columns(self, snapshot: Snapshot) -> NewColumns:
        named = self._budget.new_columns(self._field_counts, FieldColumns.from_metadata(snapshot.metadata))
        return {name: DTYPES[field.kind] for name, field in named}, {
            name: column_metadata(field) for name, field in named
        }

    def _rows(self, pieces: list[_Piece], columns: FieldColumns) -> pl.LazyFrame:
        keys = set[str]().union(*(piece.field_keys for piece in pieces))
        layout = Layout(map(Field.from_key, keys), columns, self._settings)
        return lazy_frames(
            lambda: map_ahead(lambda piece: layout.conform(piece.take()), pieces, threads=1), layout.schema
        )
