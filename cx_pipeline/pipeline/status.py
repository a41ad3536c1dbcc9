"""The one test of whether an hour is built. Sensors, `status`, `run` and queries all ask here."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from cx_pipeline.derived.table import DownstreamTable
from cx_pipeline.errors import FileVanishedError
from cx_pipeline.events.history import COLUMNS, history_of
from cx_pipeline.events.ledger import OVERLAP, EventsLedger, Listing, failed_hours, read_failure, read_ledger
from cx_pipeline.hours import Day, Hour, HourRange, Period, parse_hour
from cx_pipeline.lake.staging import Staging
from cx_pipeline.lake.versions import FILES, NO_VERSION, fingerprint, was_built_from
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.run_context import EVENTS, RunContext
from cx_pipeline.settings.section import digest_of
from cx_pipeline.storage import StoredFile

REWRITE_DUE = "it must be rewritten, because"


class State(StrEnum):
    BUILT = "built"
    EMPTY = "empty"
    STALE = "stale"
    MISSING = "missing"
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class HourStatus:
    hour: Hour
    listing: Listing
    state: State
    reason: str = ""

    @property
    def is_behind(self) -> bool:
        return self.state not in (State.BUILT, State.EMPTY)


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
        if version == NO_VERSION and not listing:
            return HourStatus(hour, listing, State.EMPTY)
        if was_built_from(version, listing.fingerprint):
            return HourStatus(hour, listing, State.BUILT)
        failure = read_failure(self.context.events, hour) if hour in self._failed_hours else None
        if failure and failure.fingerprint == listing.fingerprint:
            return HourStatus(hour, listing, State.UNREADABLE, failure.message)
        if version == NO_VERSION:
            return HourStatus(hour, listing, State.MISSING, "never built")
        return HourStatus(hour, listing, State.STALE, "its source files changed")

    def of_hour(self, hour: Hour, files: Sequence[StoredFile]) -> HourStatus:
        status = self.of_events(hour, files)
        if status.state is State.BUILT and (behind := self.stale_tables(hour)):
            return HourStatus(hour, status.listing, State.STALE, f"{', '.join(behind)} must be built again")
        if status.state is State.BUILT and (pending := self.files_to_rewrite(hour)):
            return HourStatus(hour, status.listing, State.STALE, f"{REWRITE_DUE} {min(pending.values())}")
        return status

    def of_range(self, hours: HourRange) -> list[HourStatus]:
        """Each hour in range that has files or a commit, oldest first."""
        self.context.lake.open_all(self.tables.values())
        files = self.context.list_source(hours)
        return [self.of_hour(hour, files.get(hour, ())) for hour in sorted({*files, *self.committed_hours(hours)})]

    def stale_tables(self, period: Period) -> list[str]:
        """The hourly tables of an hour, or the daily tables of a day, that are behind their upstream."""
        stale = []
        for table in self.downstream:
            if table.daily == isinstance(period, Day):
                upstream, version = self.tables[table.upstream].open(), self.version(table.name, period)
                if table.upstream in stale or (table.is_stale(version, upstream, period) if upstream else version):
                    stale.append(table.name)
        return stale

    def files_to_rewrite(self, period: Period) -> dict[str, str]:
        """The data files of `events`, each with the reason."""
        return history_of(self.context).pending(period) if self.context.events.open() else {}

    def overlaps(self, hours: HourRange) -> dict[Hour, int]:
        """The hours in which events count twice, because old and merged source files both exist, with how many."""
        snapshot = self.context.events.open()
        counts = {hour: snapshot.mark(OVERLAP, hour) for hour in self.committed_hours(hours) if snapshot}
        return {hour: count for hour, count in counts.items() if count}

    def only_waits(self, period: Period) -> bool:
        """True when all that a stale period needs is staged, and waits for other periods."""
        for key, reason in self.files_to_rewrite(period).items():
            if reason != COLUMNS or history_of(self.context).staged_name(key) not in self._staged(EVENTS):
                return False
        stale = self.stale_tables(period)
        for table in self.downstream:
            if table.name in stale and table.upstream not in stale:
                name = table.staged_name(self.version(table.name, period), self.tables[table.upstream].snapshot, period)
                if name not in self._staged(table.name):
                    return False
        return True

    def _staged(self, table: str) -> set[str]:
        return self._staging.setdefault(table, Staging(self.tables[table])).names

    def unread_files(self, status: HourStatus) -> list[StoredFile]:
        snapshot = self.context.events.open()
        if snapshot and was_built_from(snapshot.version(status.hour), status.listing.fingerprint):
            return []
        try:
            ledger = read_ledger(snapshot, status.hour) if snapshot else EventsLedger()
        except FileVanishedError:  # a build has just replaced it
            ledger = EventsLedger()
        return status.listing.unread(ledger)

    def work_id(self, periods: Sequence[Period], inputs: int = 0) -> str:
        """The same for as long as the same work is to do: same inputs, same settings, same starting point."""
        parts = dict.fromkeys(part for period in periods for part in (period, *period.hours))
        versions = [self.version(table, part) for table in self.tables for part in parts]
        rewrites = [key for period in periods for key in self.files_to_rewrite(period)]
        if rewrites:
            rewrites += [history_of(self.context).digest, *(str(history_of(self.context).tag(key)) for key in rewrites)]
        marks = [snapshot.mark(FILES, part) for part in parts] if (snapshot := self.context.events.open()) else []
        settings = digest_of(self.context.settings), *(table.digest for table in self.downstream)
        return f"{periods[0]}-{fingerprint([inputs, *versions, *marks, *rewrites, *settings]):010x}"

    @cached_property
    def _failed_hours(self) -> set[Hour]:
        return failed_hours(self.context.events)
