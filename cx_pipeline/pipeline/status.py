"""The one test of whether an hour is built. Sensors, `status`, `run` and queries all ask here."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from cx_pipeline.concurrency import map_requests
from cx_pipeline.derived.table import DerivedTable
from cx_pipeline.errors import FileVanishedError
from cx_pipeline.events.failures import failed_hours, read_failure
from cx_pipeline.events.ledger import EventsLedger, Listing
from cx_pipeline.hours import Day, Hour, HourRange, Period, parse_hour, parse_period
from cx_pipeline.lake.side_files import read_ledger
from cx_pipeline.lake.versions import NO_TOKEN, fingerprint, was_built_from
from cx_pipeline.pipeline.tables import derivations
from cx_pipeline.run_context import EVENTS, RunContext
from cx_pipeline.storage import StoredFile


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
    """The lake's state at one moment, from the tokens alone."""

    def __init__(self, pipeline: RunContext, derived: Sequence[DerivedTable] | None = None) -> None:
        self.pipeline = pipeline
        self.derived = derivations(pipeline.settings) if derived is None else derived
        tables = [pipeline.events, *(derivation.table(pipeline) for derivation in self.derived)]
        self._tokens = dict(map_requests(lambda table: (table.name, table.tokens()), tables))

    def token(self, table: str, period: Period) -> int:
        return self._tokens[table].get(str(period), NO_TOKEN)

    def committed_hours(self, hours: HourRange) -> list[Hour]:
        """The hours in range that `events` has a commit for."""
        return [parse_hour(name) for name in self._tokens[EVENTS] if hours.holds_folder(*name.split("T"))]

    @cached_property
    def committed_hours_by_day(self) -> dict[Day, int]:
        counts = Counter(name.partition("T")[0] for name in self._tokens[EVENTS])
        return {parse_period(day).hours[0].day: count for day, count in counts.items()}

    def of_hour(self, hour: Hour, files: Sequence[StoredFile]) -> HourStatus:
        listing = Listing.of(files, self.pipeline.settings)
        token = self.token(EVENTS, hour)
        if token == NO_TOKEN and not listing:
            return HourStatus(hour, listing, State.EMPTY)
        if was_built_from(token, listing.fingerprint):
            if behind := self.stale_tables(hour):
                return HourStatus(hour, listing, State.STALE, f"{', '.join(behind)} must be built again")
            return HourStatus(hour, listing, State.BUILT)
        failure = read_failure(self.pipeline.events, hour) if hour in self._failed_hours else None
        if failure and failure.fingerprint == listing.fingerprint:
            return HourStatus(hour, listing, State.UNREADABLE, failure.message)
        if token == NO_TOKEN:
            return HourStatus(hour, listing, State.MISSING, "never built")
        return HourStatus(hour, listing, State.STALE, "its source files changed")

    def of_range(self, hours: HourRange) -> list[HourStatus]:
        """Each hour in range that has files or a commit, oldest first."""
        files = self.pipeline.archive.files_in(hours)
        return [self.of_hour(hour, files.get(hour, ())) for hour in sorted({*files, *self.committed_hours(hours)})]

    def stale_tables(self, period: Period) -> list[str]:
        """The hourly tables of an hour, or the daily tables of a day, that are behind their upstream."""
        stale = []
        for table in self.derived:
            if table.daily == isinstance(period, Day):
                upstream, token = (
                    [self.token(table.upstream, hour) for hour in period.hours],
                    self.token(table.name, period),
                )
                if table.upstream in stale or (
                    (token or any(upstream)) and not was_built_from(token, table.fingerprint(upstream))
                ):
                    stale.append(table.name)
        return stale

    def unread_files(self, status: HourStatus) -> list[StoredFile]:
        token = self.token(EVENTS, status.hour)
        if was_built_from(token, status.listing.fingerprint):
            return []
        try:
            ledger = read_ledger(self.pipeline.events, status.hour, token, EventsLedger) if token else EventsLedger()
        except FileVanishedError:  # a build has just replaced it
            ledger = EventsLedger()
        return status.listing.unread(ledger)

    def work_id(self, period: Period, inputs: int = 0) -> str:
        """The same for as long as the same work is to do: same inputs, same settings, same starting point."""
        tokens = [self.token(table, part) for table in self._tokens for part in dict.fromkeys([period, *period.hours])]
        return f"{period}-{fingerprint([inputs, *tokens, *(table.digest for table in self.derived)]):010x}"

    @cached_property
    def _failed_hours(self) -> set[Hour]:
        return failed_hours(self.pipeline.events)
