"""Takes out of an `events` hour the rows that a build replaces, and those that have twins."""

from collections import Counter
from collections.abc import Collection, Sequence

import polars as pl
from msgspec.structs import replace

from cx_pipeline.events.duplicates import IDENTITY, NO_STAND_INS, match_twins, may_have_twins, twin_keys
from cx_pipeline.events.ledger import SourceEntry
from cx_pipeline.hours import HourRange, partition_folder, team_of
from cx_pipeline.lake.engine_errors import explained_engine_errors
from cx_pipeline.lake.transaction import Transaction

_SMALL_FILE_BYTES = 16 << 20
_MOST_SMALL_FILES = 8


def revise_old_rows(
    change: Transaction,
    entries: Sequence[SourceEntry],
    replaced: Collection[str],
    kept: Collection[str],
    stand_ins: pl.DataFrame,
) -> tuple[list[SourceEntry], pl.DataFrame]:
    """`entries` is the hour's new ledger. The old rows of the `replaced` source files go, and those of the `kept` stay.

    Returns the entries with their dropped rows counted, and the stand-ins from now on.
    """
    old_files = change.snapshot.files(HourRange.of(change.period))
    dropped: Counter[str] = Counter()
    new_stand_ins = [NO_STAND_INS]
    with explained_engine_errors(change.snapshot.table.store.url):
        for team in sorted({team_of(key) for key in old_files}):
            revision = _TeamRevision(change, team, old_files, entries, replaced)
            if team not in set(map(team_of, kept)):
                change.remove(revision.old_files)
                continue
            twins, its_stand_ins = revision.find_twins(stand_ins)
            dropped.update(dict(twins["source_file"].value_counts().iter_rows()))
            new_stand_ins.append(its_stand_ins)
            revision.rewrite(twins)
    revised = [replace(entry, dropped=entry.dropped + dropped[entry.key]) for entry in entries]
    return [entry for entry in revised if not entry.retained or entry.dropped < entry.rows], pl.concat(new_stand_ins)


class _TeamRevision:
    def __init__(
        self,
        change: Transaction,
        team: str,
        old_files: list[str],
        entries: Sequence[SourceEntry],
        replaced: Collection[str],
    ) -> None:
        self._change = change
        self._team = team
        self.old_files = [key for key in old_files if team_of(key) == team]
        self._entries = [entry for entry in entries if team_of(entry.key) == team]
        self._replaced = {key for key in replaced if team_of(key) == team}
        self._is_kept = ~pl.col("source_file").is_in(list(self._replaced))

    def find_twins(self, stand_ins: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        if not may_have_twins(self._entries):
            ours = pl.col("source_file").is_in([entry.key for entry in self._entries])
            return NO_STAND_INS.select(IDENTITY), stand_ins.filter(ours)
        scan = self._change.snapshot.scan
        new_files = [key for key in self._change.added if team_of(key) == self._team]
        keys = pl.concat([twin_keys(scan(self.old_files).filter(self._is_kept)), twin_keys(scan(new_files))])
        return match_twins(keys, self._entries, stand_ins)

    def rewrite(self, twins: pl.DataFrame) -> None:
        """Writes again each file that loses rows. The small files that late arrivals leave are merged when many."""
        snapshot = self._change.snapshot
        losing = [*self._replaced, *twins["source_file"].unique()]
        touched = [
            key
            for key in (self.old_files if losing else ())
            if snapshot.scan_file(key).select(pl.col("source_file").is_in(losing).any()).collect().item()
        ]
        small = self._small_files()
        for keys in filter(None, [small, *([key] for key in touched if key not in small)]):
            rows = pl.concat(map(snapshot.scan_file, keys), how="diagonal").filter(self._is_kept)
            self._change.add(self._team, rows.join(twins.lazy(), on=IDENTITY, how="anti", maintain_order="left"))
            self._change.remove(keys)

    def _small_files(self) -> list[str]:
        if len(self.old_files) < _MOST_SMALL_FILES:
            return []
        listed = self._change.snapshot.table.store.files(partition_folder(self._team, self._change.period))
        small = [file.key for file in listed if file.size < _SMALL_FILE_BYTES and file.key in self.old_files]
        return small if len(small) >= _MOST_SMALL_FILES else []
