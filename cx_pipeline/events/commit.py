"""Joins the written parts of an hour with the rows that it already has, into one update."""

from collections import Counter
from collections.abc import Mapping, Sequence

import polars as pl
from msgspec.structs import replace

from cx_pipeline.events.duplicates import DuplicateFinder
from cx_pipeline.events.history import GAINED, RULES, history_of
from cx_pipeline.events.ledger import OVERLAP, EventsLedger, SourceEntry
from cx_pipeline.events.plan import HourPlan
from cx_pipeline.events.write import EventsWriter, WrittenPart
from cx_pipeline.hours import team_of
from cx_pipeline.lake.data_files import FileWriter
from cx_pipeline.lake.errors import explained_engine_errors
from cx_pipeline.lake.growth import Gain, Growth, files_to_merge
from cx_pipeline.lake.purge import purge_mark
from cx_pipeline.lake.table import LEDGER, encode_ledger
from cx_pipeline.lake.transaction import Update
from cx_pipeline.lake.versions import files_mark
from cx_pipeline.run_context import RunContext


def prepare_commit(context: RunContext, plan: HourPlan, parts: Sequence[WrittenPart]) -> Update:
    """The parts must together have read all of `plan.to_read`."""
    read_now = {entry.key: entry for part in parts for entry in part.sources}
    before = {entry.key: entry for entry in plan.ledger.files}
    after = _entries(plan, before, read_now, retains=context.settings.on_source_loss == "retain")
    overlaps, removed = dict(plan.ledger.overlaps), sorted(plan.lost_files)
    new_files = [file for part in parts for file in part.files]
    merged: dict[str, list[str]] = {}
    with FileWriter(context.events, plan.hour, plan.base) as files, explained_engine_errors(context.events.store.url):
        files.adopt(new_files)
        stored = [key for key in context.events.snapshot.files_of(plan.hour) if key not in plan.lost_files]
        for team in sorted({*map(team_of, [*before, *after, *stored])}):
            its_before, its_after = (
                {key: one for key, one in all_.items() if team_of(key) == team} for all_ in (before, after)
            )
            old_keys, read = [key for key in stored if team_of(key) == team], its_after.keys() & read_now.keys()
            revision = _TeamRevision(context, files, team, old_keys, its_before, its_after, read)
            if revision.has_changed or not its_before:
                # Format 1 recorded neither the times of files nor their overlaps.
                is_counted = not plan.repairs and all(entry.written for entry in its_before.values())
                overlaps[team] = revision.drop_duplicates(overlaps.get(team, 0) if is_counted else None)
                removed += revision.replace_files()
                merged |= revision.copied
                after |= its_after
    held = {*stored, *(file.key for file in files.written)} - set(removed)
    growth = Growth(files_mark(held))
    if stored and not plan.repairs and merged.keys() >= set(removed):
        gain = Gain(files_mark(stored), sorted(read_now), [file.key for file in new_files])
        growth = plan.ledger.growth.after(gain, merged, held)
    ledger = EventsLedger(
        tuple(entry for _, entry in sorted(after.items()) if not entry.retained or entry.held),
        plan.listing.skipped,
        tuple(name for part in parts for name in part.new_columns),
        {team: rows for team, rows in overlaps.items() if rows},
        growth,
        plan.listing.unpacking,
    )
    marks = {OVERLAP: sum(ledger.overlaps.values())}
    reasons = map(history_of(context).why_stale, set(removed) & context.events.snapshot.log.files.keys())
    if context.settings.privacy.rules and RULES in reasons:
        marks |= purge_mark()
    return Update(
        str(plan.hour),
        plan.base,
        plan.listing.fingerprint,
        files.written,
        removed,
        {LEDGER: encode_ledger(ledger)},
        marks,
        plan.repairs,
    )


def _entries(
    plan: HourPlan, before: Mapping[str, SourceEntry], read_now: Mapping[str, SourceEntry], retains: bool
) -> dict[str, SourceEntry]:
    entries = {key: replace(entry, retained=True) for key, entry in before.items() if retains}
    for file in plan.listing.files:
        old = before.get(file.key)
        entry = read_now.get(file.key) or old or SourceEntry(file.key, 0, "", 0)
        # A file that was only copied or touched keeps its first time, or it would pass for a merge of later files.
        written = (
            old.written if old and old.written and (old.size, old.rows) == (file.size, entry.rows) else file.modified
        )
        entries[file.key] = replace(
            entry, size=file.size, version=file.version, written=written, retained=False, dropped=0
        )
    return entries


class _TeamRevision:
    """Takes out of one team's hour the rows that were read again, have expired under `mirror`, or are duplicates."""

    def __init__(
        self,
        context: RunContext,
        files: FileWriter,
        team: str,
        old_keys: list[str],
        before: Mapping[str, SourceEntry],
        after: dict[str, SourceEntry],
        read: set[str],
    ) -> None:
        """`after` gets the counts of dropped rows."""
        self._context, self._files, self._before, self._after, self._read = context, files, before, after, read
        self._snapshot = context.events.snapshot
        self._old_keys = old_keys
        self._new_keys = [file.key for file in files.written if team_of(file.key) == team]
        self._kept = (before.keys() & after.keys()) - read
        self._dropped: dict[str, pl.Series] = {}
        """The sorted rows of each source file that loses some and not all."""
        self.copied: dict[str, list[str]] = {}
        """The files that were merged with every value left as it was, each with the files that took its place."""
        self.has_changed = bool(read) or any(
            key not in after or after[key].retained != one.retained or not one.written for key, one in before.items()
        )

    def drop_duplicates(self, overlapping: int | None) -> int:
        """Takes how many rows counted twice before, if that is known, and returns how many do now."""
        if len(self._after) < 2:
            return 0
        finder = DuplicateFinder(self._snapshot, self._before, self._after, self._read)
        found = finder.find(self._old_keys if self._kept else [], self._new_keys, overlapping)
        for (name,), rows in found.dropped.group_by("source_file") if len(found.dropped) else ():
            entry = self._after[key := str(name)]
            self._after[key] = entry = replace(entry, dropped=entry.dropped + len(rows))
            if entry.held:
                self._dropped[key] = rows["source_row"].cast(pl.Int64).sort()
            else:
                self._kept.remove(key)
        return found.overlapping

    def replace_files(self) -> list[str]:
        """Writes again each file that loses rows, and merges small files once there are many. Returns the old files."""
        if not self._kept:
            return self._old_keys
        losing, gone, touched = (self._before.keys() - self._kept) | self._dropped.keys(), [], []
        for key in self._old_keys if losing else ():
            sources = set(
                self._snapshot.scan_file(key)
                .select(pl.col("source_file").unique())
                .collect(engine="streaming")
                .to_series()
            )
            if sources.isdisjoint(self._kept):
                gone.append(key)
            elif not sources.isdisjoint(losing):
                touched.append(key)
        # New files are never merged at once, so that the other tables find the new rows on their own.
        sizes = {key: self._snapshot.size(key) for key in self._old_keys if key not in gone}
        small = files_to_merge(sizes, len(self._new_keys))
        for key in sorted(set(touched) - set(small)):
            self._rewrite([key])
        if small:
            written = self._rewrite(small)
            if not losing and self._are_copies(small, written):
                self.copied = dict.fromkeys(small, written)
        return sorted({*small, *gone, *touched})

    def _rewrite(self, keys: list[str]) -> list[str]:
        start = len(self._files.written)
        EventsWriter(self._files, self._context.settings.fields).rewrite(keys, self._remaining)
        return self._files.keys_from(start)

    def _are_copies(self, old_keys: list[str], new_keys: list[str]) -> bool:
        """A merge follows today's settings, and can move values between `overflow` and the columns."""

        def values_by_column(keys: list[str]) -> Counter[str]:
            counts = (self._snapshot.scan_file(key).count().collect(engine="streaming") for key in keys)
            return sum((Counter(one.row(0, named=True)) for one in counts), Counter())

        reasons = set(map(history_of(self._context).why_stale, old_keys))
        return reasons <= {None, GAINED} and values_by_column(old_keys) == values_by_column(new_keys)

    def _remaining(self, rows: pl.DataFrame) -> pl.DataFrame:
        keep = pl.col("source_file").is_in(list(self._kept))
        for key in self._dropped.keys() & set(rows["source_file"].unique()):
            dropped = self._dropped[key]
            nearest = dropped.gather(dropped.search_sorted(rows["source_row"]).clip(upper_bound=len(dropped) - 1))
            keep &= (pl.col("source_file") != key) | (pl.col("source_row") != nearest)
        return rows.filter(keep)
