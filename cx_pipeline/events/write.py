"""Decodes events on all cores, claims their columns, and writes them as data files. A rewrite comes this way too."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeVar

import msgspec
import polars as pl

from cx_pipeline.archive.reading import ArchiveReader
from cx_pipeline.concurrency import map_ahead
from cx_pipeline.errors import FileVanishedError
from cx_pipeline.events.editing import Editor
from cx_pipeline.events.history import promote_hash, table_columns
from cx_pipeline.events.ledger import SourceEntry
from cx_pipeline.events.plan import HourPlan
from cx_pipeline.events.spool import Spool
from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.fields.file_tags import FileTag, column_bits, overflow_hashes, read_tag, text_hash
from cx_pipeline.fields.file_usage import usage_metadata
from cx_pipeline.fields.kinds import Field
from cx_pipeline.flatten.column_budget import add_columns
from cx_pipeline.flatten.field_counts import FieldCounts
from cx_pipeline.flatten.kernels.interface import Ints
from cx_pipeline.flatten.layout import Layout
from cx_pipeline.flatten.packing import PackedFile, Packing
from cx_pipeline.flatten.pieces import Piece, Usage, decode_batch
from cx_pipeline.flatten.row_groups import Part
from cx_pipeline.flatten.stored import stored_piece
from cx_pipeline.flatten.streaming import lazy_frames
from cx_pipeline.hours import team_of
from cx_pipeline.lake.data_files import DataFile, FileWriter
from cx_pipeline.lake.read import Selection, row_groups
from cx_pipeline.lake.table import Snapshot
from cx_pipeline.lake.transaction import Columns, change_columns
from cx_pipeline.privacy.erasures import Erasures
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.fields import FieldSettings
from cx_pipeline.storage import Store, StoredFile

FILE_BYTES = 2 << 30
"""Of decoded values; about 250 MB of Parquet. An hour with more is written in rounds, so the spool stays this small."""

BATCH_BYTES = 24 << 20
"""Of source text. Larger batches spread the cost of each call, and smaller ones stay in cache."""

MOST_FILES = 24
"""For a team in one round. That leaves room for late files before any are merged."""

_MOST_THREADS = 8
_FILES_AT_ONCE = 2  # Polars spreads each over the cores, but waits while a file is begun, ended and uploaded

Input = TypeVar("Input")


class _Decoded(NamedTuple):
    team: str
    number: int
    """In the spool."""
    ends: Ints
    usage: Usage
    is_wanted: list[bool]


@dataclass(frozen=True)
class _TeamPieces:
    team: str
    spool: Spool
    packing: Packing = field(default_factory=Packing)
    numbers: list[int] = field(default_factory=list)

    def parts(self, rows: range) -> list[Part]:
        return [self.spool.part(self.numbers[nth], which, targets) for nth, which, targets in self.packing.parts(rows)]


class WrittenPart(msgspec.Struct, frozen=True):
    """What became of some of a plan's source files."""

    files: list[DataFile]
    sources: list[SourceEntry]
    new_columns: list[str]


def write_part(context: RunContext, plan: HourPlan, sources: Sequence[StoredFile]) -> WrittenPart:
    """Parts of one plan may be written in any order, and by different processes."""
    with FileWriter(context.events, plan.hour, plan.base) as files:
        writer = EventsWriter(files, context.settings.fields)
        editor = Editor(context, plan.hour, Erasures.read(context.lake.store, plan.hour) if sources else Erasures())
        rows = writer.flatten(context.archive.store, sources, editor)
    entries = [
        SourceEntry(key, 0, "", count, removed=editor.removed[key], touched=dict(editor.touched[key]))
        for key, count in rows.items()
    ]
    return WrittenPart(files.written, entries, writer.new_columns)


class EventsWriter:
    def __init__(self, files: FileWriter, settings: FieldSettings, target: FieldColumns | None = None) -> None:
        """With `target`, the files are written for those columns, and the table's own are left as they are."""
        self._files = files
        self._table = files.table
        self._settings = settings
        self._target = target
        self._most_files = MOST_FILES
        self._start = self._table.snapshot
        self._field_counts = FieldCounts(settings, self._start.field_columns if target is None else target)
        self._rule_ids: set[str] = set()
        self.new_columns: list[str] = []

    def flatten(self, store: Store, sources: Sequence[StoredFile], editor: Editor) -> dict[str, int]:
        """Returns the number of rows of each source file."""
        reader, self._rule_ids = ArchiveReader(store), editor.rule_ids
        with closing(reader.batches(sources, BATCH_BYTES)) as batches:
            written = self.write(
                batches, lambda batch: (batch.team, editor.edited(batch.team, decode_batch(batch.rows)))
            )
        if written + editor.removed.total() != sum(reader.footer_rows.values()):
            raise RuntimeError(f"{written} rows were written for {sum(reader.footer_rows.values())} that were read")
        return reader.footer_rows

    def rewrite(
        self,
        keys: Sequence[str],
        keep: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows,
        editor: Editor | None = None,
    ) -> None:
        """Writes those of the data files' rows that `keep` lets through."""
        if any(key not in self._start.log.files for key in keys):
            raise FileVanishedError(f"Another run has replaced files of {self._table.name}.")
        stored, tags = Selection(self._start, [*keys]), [read_tag(self._start.log.files[key].tag) for key in keys]
        resolver = stored.resolver
        self._rule_ids = (
            editor.rule_ids if editor else set.intersection(*(set(tag.rules if tag else ()) for tag in tags))
        )
        if tags != [None]:  # only a file of format 1 was never packed
            self._most_files = 1

        def piece_of(group: tuple[str, pl.DataFrame]) -> tuple[str, Piece | None]:
            team, rows = group[0], keep(group[1])
            piece = stored_piece(rows, resolver) if len(rows) else None
            return team, editor.edited(team, piece) if editor and piece else piece

        self.write(((team_of(key), rows) for key in keys for rows in row_groups(stored, key)), piece_of)

    def write(self, inputs: Iterator[Input], piece_of: Callable[[Input], tuple[str, Piece | None]]) -> int:
        """`piece_of` gives an input's team and rows, and is called on all cores. Returns the number of rows."""
        written, is_done = 0, False

        def until_full(spool: Spool) -> Iterator[Input]:
            nonlocal is_done
            while spool.size < FILE_BYTES and not is_done:
                taken = list(islice(inputs, 1))
                is_done = not taken
                while taken:  # so that this frame does not keep it alive
                    yield taken.pop()

        def write_round(spool: Spool) -> int:
            def decode(one: Input) -> _Decoded | None:
                team, piece = piece_of(one)
                return self._keep(team, piece, spool) if piece else None

            teams: dict[str, _TeamPieces] = {}
            threads = min(pl.thread_pool_size(), _MOST_THREADS)
            for team, number, ends, usage, is_wanted in filter(None, map_ahead(decode, until_full(spool), threads)):
                pieces = teams.setdefault(team, _TeamPieces(team, spool))
                pieces.numbers.append(number)
                pieces.packing.add(ends, usage, is_wanted)
            return self._write_files(teams.values()) if teams else 0

        while not is_done:
            with Spool() as spool:
                written += write_round(spool)
        return written

    def _keep(self, team: str, piece: Piece, spool: Spool) -> _Decoded:
        usage = piece.usage()
        return _Decoded(team, spool.put(piece), piece.ends, usage, self._field_counts.add(usage, len(piece)))

    def _write_files(self, teams: Iterable[_TeamPieces]) -> int:
        if self._target is None:
            self._claim_columns()
        snapshot = self._table.snapshot if self._target is None else self._start
        columns = snapshot.field_columns if self._target is None else self._target
        fractions: set[str] = set()

        def write(job: tuple[_TeamPieces, PackedFile]) -> int:
            pieces, file = job
            keys = filter(self._field_counts.is_wanted, file.usage["key"].unique().sort())
            layout = Layout(map(Field.from_key, keys), columns, snapshot.fixed_columns)
            group_rows = file.group_rows(len(layout.schema))
            groups = [file.rows[start : start + group_rows] for start in range(0, len(file.rows), group_rows)]
            rows = lazy_frames(lambda: (layout.rows(pieces.parts(group)) for group in groups), layout.schema)
            tag, footer = self._tag(layout, snapshot, columns), usage_metadata(layout.column_usage(file.usage))
            written = self._files.write(pieces.team, rows, group_rows, str(tag), footer)
            fractions.update(layout.fractions)
            return written

        jobs = [(pieces, file) for pieces in teams for file in pieces.packing.files(columns, self._most_files)]
        written = sum(map_ahead(write, jobs, _FILES_AT_ONCE))
        if self._target is None:
            change_columns(self._table, lambda current: self._with_fractions(current, fractions))
        return written

    def _claim_columns(self) -> None:
        added: list[str] = []

        def with_new_columns(snapshot: Snapshot) -> Columns | None:
            columns = FieldColumns(snapshot.field_columns.all.values())
            added[:] = add_columns(columns, self._field_counts, self._settings, since=snapshot.log.number + 1)
            return table_columns(snapshot, columns) if added else None

        change_columns(self._table, with_new_columns)
        self.new_columns += added

    def _tag(self, layout: Layout, snapshot: Snapshot, columns: FieldColumns) -> FileTag:
        counts = self._field_counts
        return FileTag(
            # Fields were passed over by the columns of the start. One that another run has added since may be theirs.
            (self._start if counts.overflowing_objects else snapshot).log.number,
            column_bits(columns, layout.schema),
            overflow_hashes(layout.overflowing, counts.overflowing_objects, counts.objects_with_ids),
            tuple(sorted(map(text_hash, counts.overflowing_objects & set(self._settings.maps)))),
            self._settings.max_columns if layout.overflowing else None,
            promote_hash(self._settings),
            tuple(sorted(self._rule_ids)),
        )

    def _with_fractions(self, snapshot: Snapshot, paths: set[str]) -> Columns | None:
        """Marks the `long` columns that fractions have reached, which makes them due to be widened."""
        columns = snapshot.field_columns
        plain = (columns.plain(path) for path in paths if not columns.has_fractions(path))
        marked = {one.name: one._replace(has_fractions=True) for one in plain if one and one.field.kind == "long"}
        return table_columns(snapshot, FieldColumns((columns.all | marked).values())) if marked else None
