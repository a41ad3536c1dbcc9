"""The one test of whether an hour is built. Sensors, `status`, `run` and queries all ask here."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, partial
from itertools import chain

from cx_pipeline.concurrency import map_requests
from cx_pipeline.derived.table import DownstreamTable
from cx_pipeline.errors import FileVanishedError
from cx_pipeline.events.history import COLUMNS, RULES, history_of
from cx_pipeline.events.ledger import (
    OVERLAP,
    EventsLedger,
    Listing,
    failed_hours,
    is_skipped,
    read_failure,
    read_ledger,
)
from cx_pipeline.hours import Day, Hour, HourRange, Period, is_expired, parse_hour, parse_period
from cx_pipeline.lake.cleanup import missing_files
from cx_pipeline.lake.purge import PURGE
from cx_pipeline.lake.staging import Staging
from cx_pipeline.lake.table import Table, period_of
from cx_pipeline.lake.versions import NO_VERSION, files_mark, fingerprint, was_built_from
from cx_pipeline.pipeline.tables import days_that_read, downstream_tables
from cx_pipeline.run_context import EVENTS, RunContext
from cx_pipeline.settings.section import digest_of
from cx_pipeline.storage import StoredFile

_MOST_NAMED = 5


class State(StrEnum):
    BUILT = "built"
    EMPTY = "empty"
    STALE = "stale"
    MISSING = "missing"
    UNREADABLE = "unreadable"
    DAMAGED = "damaged"
    EXPIRED = "expired"


@dataclass(frozen=True)
class HourStatus:
    hour: Hour
    listing: Listing
    state: State
    reason: str = ""
    changes_answers: bool = True
    """False when our own readers make up for what is due."""

    @property
    def is_behind(self) -> bool:
        return self.state not in (State.BUILT, State.EMPTY, State.EXPIRED)


class LakeStatus:
    """Tells from the tables' versions alone. A table is opened only when an answer depends on it."""

    def __init__(self, context: RunContext, downstream: Sequence[DownstreamTable] | None = None) -> None:
        self.context = context
        self.downstream = downstream_tables(context.settings) if downstream is None else downstream
        self.tables = {EVENTS: context.events} | {table.name: table.table(context) for table in self.downstream}
        self._staging: dict[str, Staging] = {}

    def version(self, table: str, period: Period) -> int:
        snapshot = self.tables[table].open()
        return snapshot.version(period) if snapshot else NO_VERSION

    def committed_hours(self, hours: HourRange, table: str = EVENTS) -> list[Hour]:
        """The hours in range that the table has a commit for, oldest first."""
        snapshot, (first, last) = self.tables[table].open(), hours.names()
        return [parse_hour(name) for name in sorted(snapshot.versions if snapshot else ()) if first <= name <= last]

    def of_events(self, hour: Hour, files: Sequence[StoredFile]) -> HourStatus:
        """How `events` stands to the source, whatever the other tables do."""
        listing, version = Listing.of(files, self.context.settings), self.version(EVENTS, hour)
        if is_expired(hour, self.context.settings.retention):
            return HourStatus(hour, listing, State.EXPIRED)
        is_edited = bool((snapshot := self.context.events.open()) and snapshot.was_edited(hour))
        if version == NO_VERSION and not listing and not is_edited:
            return HourStatus(hour, listing, State.EMPTY)
        if was_built_from(version, listing.fingerprint) and not is_edited:
            return HourStatus(hour, listing, State.BUILT)
        failure = read_failure(self.context.events, hour) if hour in self._failed_hours else None
        if failure and failure.fingerprint == listing.fingerprint:
            return HourStatus(hour, listing, State.UNREADABLE, failure.message)
        if is_edited:
            return HourStatus(hour, listing, State.STALE, "another tool has changed its rows")
        if version == NO_VERSION:
            return HourStatus(hour, listing, State.MISSING, "never built")
        if snapshot and history_of(self.context).unpacks_otherwise(hour):
            return HourStatus(hour, listing, State.STALE, "parse or key_values has changed")
        return HourStatus(hour, listing, State.STALE, "its source files changed")

    def of_hour(self, hour: Hour, files: Sequence[StoredFile]) -> HourStatus:
        status = self.of_events(hour, files)
        if status.state is not State.BUILT:
            return status
        stale = partial(HourStatus, hour, status.listing, State.STALE)
        behind, pending = self.stale_tables(hour), self.files_to_rewrite(hour).values()
        if self.change_answers(behind):
            return stale(f"{', '.join(behind)} must be built again")
        if RULES in pending:
            return stale(RULES)
        if pending:
            return stale(f"it must be rewritten, because {min(pending)}", changes_answers=False)
        if self.awaits_purge(hour):
            return stale("old files that hold removed values must be deleted")
        return stale(f"{', '.join(behind)} must be built again", changes_answers=False) if behind else status

    def change_answers(self, tables: Collection[str]) -> bool:
        return any(table.changes_answers for table in self.downstream if table.name in tables)

    def of_range(self, hours: HourRange) -> list[HourStatus]:
        """Each hour in range that has files or a commit, oldest first."""
        self.context.lake.open_all(self.tables.values())
        files = self.context.list_source(hours)
        return [self.of_hour(hour, files.get(hour, ())) for hour in sorted({*files, *self.committed_hours(hours)})]

    def stale_tables(self, period: Period) -> list[str]:
        """The hourly tables of an hour, or the daily tables of a day, that are behind their upstream."""
        stale = []
        for table in self.downstream:
            if table.daily == isinstance(period, Day) and not table.is_final(period):
                upstream, own = self.tables[table.upstream].open(), self.tables[table.name].open()
                if (
                    table.upstream in stale
                    or (table.is_stale(own, upstream, period) if upstream else own and own.version(period))
                    or (own and own.has_fields and history_of(self.context, table.name).pending(period))
                ):
                    stale.append(table.name)
        return stale

    def stale_days(self, hours: Iterable[Hour]) -> set[Day]:
        """Of the days that read those hours."""
        return {day for day in days_that_read(hours, self.downstream) if self.stale_tables(day)}

    def files_to_rewrite(self, period: Period) -> dict[str, str]:
        """The data files of `events`, each with the reason."""
        is_kept = self.context.events.open() and not is_expired(period, self.context.settings.retention)
        return history_of(self.context).pending(period) if is_kept else {}

    def awaits_purge(self, period: Period) -> bool:
        snapshot = self.context.events.open()
        return bool(
            snapshot and snapshot.mark(PURGE, period) and not is_expired(period, self.context.settings.retention)
        )

    def is_stale(self, period: Period) -> bool:
        """Whether the lake alone shows work to do, whatever the source holds."""
        return bool(self.stale_tables(period) or self.files_to_rewrite(period) or self.awaits_purge(period))

    def overlaps(self, hours: HourRange) -> dict[Hour, int]:
        """The hours in which events count twice, because old and merged source files both exist, with how many."""
        snapshot = self.context.events.open()
        counts = {hour: snapshot.mark(OVERLAP, hour) for hour in self.committed_hours(hours) if snapshot}
        return {hour: count for hour, count in counts.items() if count}

    def lost_files(self, hours: HourRange) -> dict[Period, list[str]]:
        """The URLs of the data files that a table holds and storage does not. It lists every table's range."""

        def lost_from(table: Table) -> list[tuple[str, str]]:
            gone = missing_files(snapshot, snapshot.files(hours)) if (snapshot := table.open()) else set()
            held = gone & table.refresh().log.files.keys() if gone else gone  # a run may have just replaced them
            return [(period_of(key) or "", table.store.url_of(key)) for key in sorted(held)]

        lost = defaultdict(list)
        for period, url in chain.from_iterable(map_requests(lost_from, self.tables.values())):
            lost[parse_period(period)].append(url)
        return dict(lost)

    def stray_notices(self, hours: HourRange) -> list[str]:
        """Names the Parquet files that no hour takes in. Call it after the range was listed."""
        archive, settings = self.context.archive, self.context.settings
        keys = [key for key in archive.strays(everywhere=hours.last is None) if not is_skipped(key, settings)]
        named = ", ".join(keys[:_MOST_NAMED]) + (", …" if len(keys) > _MOST_NAMED else "")
        advice = "Move them to team_id=…/dt=YYYY-MM-DD/hr=HH/, or name them in skip_files."
        return (
            [f"Parquet files outside the archive's layout are not read ({len(keys):,}): {named}. {advice}"]
            if keys
            else []
        )

    def only_waits(self, period: Period) -> bool:
        """True when all that a stale period needs is staged, and waits for other periods."""
        if self.awaits_purge(period):
            return False
        if self.files_to_rewrite(period) and not self._is_rewrite_staged(EVENTS, period):
            return False
        stale = self.stale_tables(period)
        for table in self.downstream:
            if table.name in stale and table.upstream not in stale:
                own, upstream = self.tables[table.name].open(), self.tables[table.upstream].snapshot
                if own and own.has_fields and not table.is_stale(own, upstream, period):
                    if not self._is_rewrite_staged(table.name, period):
                        return False
                elif not own or table.staged_name(own, upstream, period) not in self._staged(table.name):
                    return False
        return True

    def _is_rewrite_staged(self, table: str, period: Period) -> bool:
        history = history_of(self.context, table)
        pending = history.pending(period).items()
        return all(reason == COLUMNS and history.staged_name(key) in self._staged(table) for key, reason in pending)

    def _staged(self, table: str) -> set[str]:
        return self._staging.setdefault(table, Staging(self.tables[table])).names

    def unread_files(self, status: HourStatus) -> list[StoredFile]:
        snapshot = self.context.events.open()
        if snapshot and snapshot.was_edited(status.hour):
            return status.listing.files
        if snapshot and was_built_from(snapshot.version(status.hour), status.listing.fingerprint):
            return []
        try:
            ledger = read_ledger(snapshot, status.hour) if snapshot else EventsLedger()
        except FileVanishedError:  # a build has just replaced it
            ledger = EventsLedger()
        return status.listing.unread(ledger)

    def is_large(self, status: HourStatus, force: bool = False) -> bool:
        """Whether what it has to read is worth splitting."""

        def splits(files: Sequence[StoredFile]) -> bool:
            return len(files) > 1 and self.context.settings.large_hours.splits(sum(file.size for file in files))

        return splits(status.listing.files) and (force or splits(self.unread_files(status)))

    def work_id(self, periods: Sequence[Period], inputs: int = 0) -> str:
        """The same for as long as the same work is to do: same inputs, same settings, same starting point."""
        parts = dict.fromkeys(part for period in periods for part in (period, *period.hours))
        versions = [self.version(table, part) for table in self.tables for part in parts]
        rewrites = [key for period in periods for key in self.files_to_rewrite(period)]
        if rewrites:
            rewrites += [history_of(self.context).digest, *(str(history_of(self.context).tag(key)) for key in rewrites)]
        snapshots = filter(None, (table.open() for table in self.tables.values()))
        marks = [files_mark(snapshot.files_of(part)) for snapshot in snapshots for part in parts]
        settings = digest_of(self.context.settings), *(table.digest for table in self.downstream)
        return f"{periods[0]}-{fingerprint([inputs, *versions, *marks, *rewrites, *settings]):010x}"

    @cached_property
    def _failed_hours(self) -> set[Hour]:
        return failed_hours(self.context.events)
