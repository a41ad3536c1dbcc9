"""Takes out of an `events` hour the rows that a build replaces, and those that have duplicates."""

from collections import Counter
from collections.abc import Collection, Sequence

import polars as pl
from msgspec.structs import replace

from cx_pipeline.events.duplicates import IDENTITY, NO_MATCHES, event_keys, match_duplicates, may_have_duplicates
from cx_pipeline.events.ledger import SourceEntry
from cx_pipeline.hours import team_of
from cx_pipeline.lake.errors import explained_engine_errors
from cx_pipeline.lake.transaction import FileWriter

_SMALL_FILE_BYTES = 16 << 20
_MOST_SMALL_FILES = 8


def revise_old_rows(
    writer: FileWriter,
    entries: Sequence[SourceEntry],
    replaced: Collection[str],
    kept: Collection[str],
    matches: pl.DataFrame,
) -> tuple[list[SourceEntry], pl.DataFrame, list[str]]:
    """`entries` is the hour's new ledger. The old rows of the `replaced` source files go, and those of the `kept` stay.

    Returns the entries with their dropped rows counted, the matches from now on, and the data files to remove.
    """
    old_files = writer.table.snapshot.files_of(writer.period)
    removed: list[str] = []
    dropped: Counter[str] = Counter()
    new_matches = [NO_MATCHES]
    with explained_engine_errors(writer.table.store.url):
        for team in sorted({team_of(key) for key in old_files}):
            revision = _TeamRevision(writer, team, old_files, entries, replaced)
            if team not in set(map(team_of, kept)):
                removed += revision.old_files
                continue
            duplicates, its_matches = revision.find_duplicates(matches)
            dropped.update(dict(duplicates["source_file"].value_counts().iter_rows()))
            new_matches.append(its_matches)
            removed += revision.rewrite(duplicates)
    revised = [replace(entry, dropped=entry.dropped + dropped[entry.key]) for entry in entries]
    remaining = [entry for entry in revised if not entry.retained or entry.dropped < entry.rows]
    return remaining, pl.concat(new_matches), removed


class _TeamRevision:
    def __init__(
        self,
        writer: FileWriter,
        team: str,
        old_files: list[str],
        entries: Sequence[SourceEntry],
        replaced: Collection[str],
    ) -> None:
        self._writer = writer
        self._snapshot = writer.table.snapshot
        self._team = team
        self.old_files = [key for key in old_files if team_of(key) == team]
        self._entries = [entry for entry in entries if team_of(entry.key) == team]
        self._replaced = {key for key in replaced if team_of(key) == team}
        self._is_kept = ~pl.col("source_file").is_in(list(self._replaced))

    def find_duplicates(self, matches: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        if not may_have_duplicates(self._entries):
            ours = pl.col("source_file").is_in([entry.key for entry in self._entries])
            return NO_MATCHES.select(IDENTITY), matches.filter(ours)
        scan = self._snapshot.scan
        new_files = [file.key for file in self._writer.written if team_of(file.key) == self._team]
        keys = pl.concat([event_keys(scan(self.old_files).filter(self._is_kept)), event_keys(scan(new_files))])
        return match_duplicates(keys, self._entries, matches)

    def rewrite(self, duplicates: pl.DataFrame) -> list[str]:
        """Writes again each file that loses rows, and merges small files once there are many. Returns the old files."""
        snapshot = self._snapshot
        losing = [*self._replaced, *duplicates["source_file"].unique()]
        touched = [
            key
            for key in (self.old_files if losing else ())
            if snapshot.scan_file(key).select(pl.col("source_file").is_in(losing).any()).collect().item()
        ]
        small = self._small_files()
        for keys in filter(None, [small, *([key] for key in touched if key not in small)]):
            rows = pl.concat(map(snapshot.scan_file, keys), how="diagonal").filter(self._is_kept)
            self._writer.write(self._team, rows.join(duplicates.lazy(), on=IDENTITY, how="anti", maintain_order="left"))
        return sorted({*small, *touched})

    def _small_files(self) -> list[str]:
        if len(self.old_files) < _MOST_SMALL_FILES:
            return []
        small = [key for key in self.old_files if self._snapshot.size(key) < _SMALL_FILE_BYTES]
        return small if len(small) >= _MOST_SMALL_FILES else []
