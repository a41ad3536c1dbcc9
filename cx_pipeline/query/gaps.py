"""What an answer may be missing: the hours in range that the lake is behind on, and tables that nothing builds."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from cx_pipeline.errors import CxError
from cx_pipeline.hours import Hour, Period
from cx_pipeline.pipeline.status import LakeStatus, State
from cx_pipeline.query.scope import Scope
from cx_pipeline.query.status import StatusRow, read_status
from cx_pipeline.settings.model import Settings

_PATIENCE_SECONDS = 15
_MOST_LINES = 20


@dataclass(frozen=True)
class Gap:
    first: Period
    last: Period
    state: str
    reason: str

    @property
    def span(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"


@dataclass(frozen=True)
class Coverage:
    behind: list[StatusRow]
    remarks: list[str]

    def notices(self) -> list[str]:
        lines = [f"{gap.span} is {gap.state}: {gap.reason.rstrip('.')}." for gap in as_gaps(self.behind)]
        if len(lines) > _MOST_LINES:
            lines = [f"{len(lines) - _MOST_LINES:,} earlier gaps are not listed here.", *lines[-_MOST_LINES:]]
        advice = ["The answer may be incomplete. `cx-pipeline run` builds what is behind."] if lines else []
        return [*self.remarks, *lines, *advice]


def as_gaps(rows: Iterable[StatusRow]) -> list[Gap]:
    """Joins hours that follow each other and are behind for one reason."""
    gaps: list[Gap] = []
    for row in rows:
        first = row.period
        if gaps and (gaps[-1].state, gaps[-1].reason) == (row.state, row.reason):
            last = gaps[-1].last
            if isinstance(last, Hour) and last + 1 == row.period:
                first = gaps.pop().first
        gaps.append(Gap(first, row.period, row.state, row.reason))
    return gaps


def removed_table_notices(settings: Settings, tables: Iterable[str]) -> list[str]:
    """Such a table stays in the lake, and looks current because no hour of it is ever stale."""
    return [
        f"The table {name} is no longer in the settings, so it is not kept up to date. "
        f"Put its section back, or delete {settings.lake}/{name}."
        for name in sorted(tables)
        if settings.lacks_table(name)
    ]


class CoverageCheck:
    """Compares the lake with the source while the question is answered. A slow or lost source never stops that."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._compared: Future[Coverage] = Future()
        # A daemon, unlike a pool's thread, lets the process end while a connection hangs.
        threading.Thread(target=self._compare, daemon=True).start()

    @cached_property
    def coverage(self) -> Coverage:
        try:
            coverage = self._compared.result(_PATIENCE_SECONDS)
        except TimeoutError:
            coverage = self._from_lake_alone(f"Listing it takes over {_PATIENCE_SECONDS} s; a shorter range may help.")
        except CxError as error:
            coverage = self._from_lake_alone(str(error))
        removed = removed_table_notices(self.scope.settings, self.scope.tables_read)
        return Coverage(coverage.behind, [*coverage.remarks, *self._unknown_teams(), *removed, *self._overlaps()])

    def _compare(self) -> None:
        try:
            status = read_status(self.scope.settings, self.scope.hours)
            remarks = [] if status.hours else ["Neither the archive nor the lake has any hour in this range."]
            if expired := [row.period for row in status.hours if row.state == State.EXPIRED]:
                remarks += [f"Hours up to {expired[-1]} have expired."] if self.scope.hours.first else []
            behind = [row for row in status.behind if row.changes_answers and row.concerns(self.scope.teams)]
            self._compared.set_result(Coverage(behind, [*remarks, *status.notices]))
        except Exception as error:
            self._compared.set_exception(error)

    def _from_lake_alone(self, cause: str) -> Coverage:
        lake_status = LakeStatus(self.scope.context)
        built = set(lake_status.committed_hours(self.scope.hours))
        behind = []
        for hour in self.scope.expected_hours(built):
            if hour not in built:
                behind.append(StatusRow(hour, State.MISSING, "never built, or it has no events"))
            elif lake_status.change_answers(tables := lake_status.stale_tables(hour)):
                behind.append(StatusRow.stale(hour, tables))
        return Coverage(behind, [f"The source cannot be checked, so late files would go unnoticed. {cause}"])

    def _overlaps(self) -> Iterator[str]:
        with suppress(CxError):  # the query has met the same fault, and reports it
            if counts := LakeStatus(self.scope.context).overlaps(self.scope.hours):
                hours = ", ".join(f"{count:,} in {hour}" for hour, count in [*counts.items()][-_MOST_LINES:])
                more = f", and more in {len(counts) - _MOST_LINES:,} earlier hours" if len(counts) > _MOST_LINES else ""
                yield (
                    f"Events count twice, because two source files hold them: {hours}{more}. "
                    "If the archive is merging files, that ends with the first build after the old ones have gone."
                )

    def _unknown_teams(self) -> Iterator[str]:
        known = self.scope.context.events.store.partition_values("team_id") if self.scope.teams else []
        for team in self.scope.teams:
            if team not in known:
                yield f"The lake has no team {team!r}. It has: {', '.join(known) or 'none'}."
