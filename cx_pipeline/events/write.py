"""Decodes events on all cores, claims their columns, and writes them as data files. A rewrite comes this way too."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import msgspec
import polars as pl

from cx_pipeline.archive.reading import ArchiveReader, Batch
from cx_pipeline.concurrency import map_ahead
from cx_pipeline.errors import FileVanishedError
from cx_pipeline.events.history import promote_hash, table_columns
from cx_pipeline.events.plan import HourPlan
from cx_pipeline.events.spool import Spool
from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.fields.file_tags import FileTag, column_bits, overflow_hashes, text_hash
from cx_pipeline.fields.kinds import Field
from cx_pipeline.flatten.column_budget import add_columns
from cx_pipeline.flatten.field_counts import FieldCounts
from cx_pipeline.flatten.layout import Layout
from cx_pipeline.flatten.packed import Packed
from cx_pipeline.flatten.pieces import Flattener
from cx_pipeline.flatten.stored import stored_piece
from cx_pipeline.flatten.streaming import lazy_frames
from cx_pipeline.hours import team_of
from cx_pipeline.lake.data_files import DataFile, FileWriter, rows_per_group, weight
from cx_pipeline.lake.read import Selection, row_groups
from cx_pipeline.lake.table import Snapshot
from cx_pipeline.lake.transaction import Columns, change_columns
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.fields import FieldSettings
from cx_pipeline.storage import Store, StoredFile

FILE_BYTES = 2 << 30
"""Of decoded values; about 250 MB of Parquet. An hour with more is written in rounds, so the spool stays this small."""

BATCHES_BYTES = 80 << 20
"""Of source text, over all threads. Larger batches spread the cost of each call, and smaller ones stay in cache."""

_MOST_THREADS = 8

Input = TypeVar("Input")


def _threads() -> int:
    return min(pl.thread_pool_size(), _MOST_THREADS)


@dataclass(frozen=True)
class _Piece:
    team: str
    application: str
    rows: int
    weight: int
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
        writer = EventsWriter(files, context.settings.fields)
        source_rows = writer.flatten(context.archive.store, sources)
    return WrittenPart(files.written, source_rows, writer.new_columns)


class EventsWriter:
    def __init__(self, files: FileWriter, settings: FieldSettings, target: FieldColumns | None = None) -> None:
        """With `target`, the files are written for those columns, and the table's own are left as they are."""
        self._files = files
        self._table = files.table
        self._settings = settings
        self._target = target
        self._start = self._table.snapshot
        self._field_counts = FieldCounts(settings, self._start.field_columns if target is None else target)
        self.new_columns: list[str] = []

    def flatten(self, store: Store, sources: Sequence[StoredFile]) -> dict[str, int]:
        """Returns the number of rows of each source file."""
        reader, flattener = ArchiveReader(store), Flattener()

        def pieces(batch: Batch) -> Iterator[tuple[str, Packed]]:
            return ((batch.team, packed) for packed in flattener.pieces(batch.rows))

        with closing(reader.batches(sources, BATCHES_BYTES // _threads())) as batches:
            written = self._write(batches, pieces)
        if written != sum(reader.footer_rows.values()):
            raise RuntimeError(f"{written} rows were written for {sum(reader.footer_rows.values())} that were read")
        return reader.footer_rows

    def rewrite(self, keys: Sequence[str], keep: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows) -> None:
        """Writes those of the data files' rows that `keep` lets through."""
        if any(key not in self._start.log.files for key in keys):
            raise FileVanishedError(f"Another run has replaced files of {self._table.name}.")
        stored = Selection(self._start, [*keys])
        resolver = stored.resolver

        def pieces(group: tuple[str, pl.DataFrame]) -> Iterator[tuple[str, Packed]]:
            if len(rows := keep(group[1])):
                yield group[0], Packed(stored_piece(rows, resolver))

        self._write(((team_of(key), rows) for key in keys for rows in row_groups(stored, key)), pieces)

    def _write(self, inputs: Iterator[Input], pieces_of: Callable[[Input], Iterator[tuple[str, Packed]]]) -> int:
        written, is_done = 0, False

        def until_full(spool: Spool) -> Iterator[Input]:
            nonlocal is_done
            while spool.size < FILE_BYTES and not is_done:
                taken = list(islice(inputs, 1))
                is_done = not taken
                while taken:  # so that this frame does not keep it alive
                    yield taken.pop()

        def write_round(spool: Spool) -> int:
            def decode(one: Input) -> list[_Piece]:
                return [self._keep(team, packed, spool) for team, packed in pieces_of(one)]

            pieces = [piece for some in map_ahead(decode, until_full(spool), _threads()) for piece in some]
            return self._write_pieces(pieces) if pieces else 0

        while not is_done:
            with Spool() as spool:
                written += write_round(spool)
        return written

    def _keep(self, team: str, packed: Packed, spool: Spool) -> _Piece:
        frame = packed.unpacked()
        application, size = frame["applicationname"][0] or "", weight(frame)
        return _Piece(team, application, len(frame), size, self._field_counts.add(frame), spool.put(packed))

    def _write_pieces(self, pieces: Iterable[_Piece]) -> int:
        if self._target is None:
            self._claim_columns()
        by_team: dict[str, list[_Piece]] = defaultdict(list)
        # An application's rows stay together, so that row groups compress well and prune by application.
        for piece in sorted(pieces, key=lambda piece: piece.application):
            by_team[piece.team].append(piece)
        return sum(self._write_file(team, its_pieces) for team, its_pieces in by_team.items())

    def _claim_columns(self) -> None:
        added: list[str] = []

        def with_new_columns(snapshot: Snapshot) -> Columns | None:
            columns = FieldColumns(snapshot.field_columns.all.values())
            added[:] = add_columns(columns, self._field_counts, self._settings, since=snapshot.log.number + 1)
            return table_columns(columns) if added else None

        change_columns(self._table, with_new_columns)
        self.new_columns += added

    def _write_file(self, team: str, pieces: list[_Piece]) -> int:
        counts, snapshot = self._field_counts, self._table.snapshot if self._target is None else self._start
        columns = snapshot.field_columns if self._target is None else self._target
        keys = set[str]().union(*(piece.field_keys for piece in pieces))
        layout = Layout(map(Field.from_key, filter(counts.is_wanted, keys)), columns, counts.large_longs)
        tag = FileTag(
            # Fields were passed over by the columns of the start. One that another run has added since may be theirs.
            (self._start if counts.overflowing_objects else snapshot).log.number,
            column_bits(columns, layout.schema),
            overflow_hashes(layout.overflowing, counts.overflowing_objects, counts.objects_with_ids),
            tuple(sorted(map(text_hash, counts.overflowing_objects & set(self._settings.maps)))),
            self._settings.max_columns if layout.overflowing else None,
            promote_hash(self._settings),
        )
        rows = lazy_frames(
            lambda: map_ahead(lambda piece: layout.conform(piece.take()), pieces, threads=1), layout.schema
        )
        group_rows = rows_per_group((piece.rows, piece.weight) for piece in pieces)
        written = self._files.write(team, rows, group_rows, str(tag))
        if self._target is None:
            change_columns(self._table, lambda current: self._with_fractions(current, layout.fractions))
        return written

    def _with_fractions(self, snapshot: Snapshot, paths: set[str]) -> Columns | None:
        """Marks the `long` columns that fractions have reached, which makes them due to be widened."""
        columns = snapshot.field_columns
        plain = (columns.plain(path) for path in paths if not columns.has_fractions(path))
        marked = {one.name: one._replace(has_fractions=True) for one in plain if one and one.field.kind == "long"}
        return table_columns(FieldColumns((columns.all | marked).values())) if marked else None
