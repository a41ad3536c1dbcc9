"""Tables that are computed from another table, a period at a time."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import groupby

import msgspec
import polars as pl

from cx_pipeline.derived.rows import TeamRows
from cx_pipeline.errors import FileVanishedError, LakeError
from cx_pipeline.hours import Hour, HourRange, Period, is_expired, parse_period, team_of
from cx_pipeline.lake.data_files import DataFile, FileWriter
from cx_pipeline.lake.errors import explained_engine_errors
from cx_pipeline.lake.growth import Growth
from cx_pipeline.lake.purge import remove_periods
from cx_pipeline.lake.staging import Staging, TableChange
from cx_pipeline.lake.table import DAILY, HOURLY, LEDGER, Snapshot, encode_ledger
from cx_pipeline.lake.transaction import Columns, Update, change_columns
from cx_pipeline.lake.versions import FILES, NO_VERSION, files_mark, fingerprint, was_built_from
from cx_pipeline.run_context import EVENTS, RunContext
from cx_pipeline.table_spec import BuildResult, TableSpec


class DownstreamLedger(msgspec.Struct, frozen=True):
    upstream_versions: list[int] = msgspec.field(name="upstream_tokens")
    settings_digest: str
    rows: int
    counts: dict[str, int]
    upstream_files: int = 0
    """The `files_mark` of the upstream rows."""
    growth: Growth = Growth()


class TablePart(msgspec.Struct, frozen=True):
    """What another step has made of some upstream files, all of one team."""

    table: str
    base: int
    digest: str
    upstream_files: list[str]
    files: list[DataFile]
    rows: int
    counts: dict[str, int]


@dataclass(frozen=True)
class Inputs:
    """One period of the upstream table."""

    period: Period
    base: int
    """The period's version in the table that is being built."""
    upstream: Snapshot
    counts: Counter[str] = field(default_factory=Counter)
    """Whatever a table counts here is kept in its ledger, and reported with every run."""
    force: bool = False
    parts: Sequence[TablePart] = ()

    def parts_of(self, keys: Sequence[str]) -> tuple[list[TablePart], list[str]]:
        """The parts that were made from some of those upstream files, and the files that none covers."""
        wanted = set(keys)
        parts = [part for part in self.parts if wanted.issuperset(part.upstream_files)]
        for part in parts:
            self.counts.update(part.counts)
            wanted.difference_update(part.upstream_files)
        return parts, [key for key in keys if key in wanted]

    @property
    def versions(self) -> list[int]:
        return list(map(self.upstream.version, self.period.hours))

    @property
    def built_hours(self) -> list[Hour]:
        return [hour for hour in self.period.hours if self.upstream.version(hour)]


@dataclass(frozen=True, kw_only=True)
class DownstreamTable(TableSpec[Inputs]):
    """A period is stale when its upstream versions or the table's settings have changed. Exports work so too."""

    digest: str
    """Changes whenever the same input would give other rows."""
    upstream: str = EVENTS
    also_reads: Sequence[str] = ()
    """Other tables, each built before it."""
    hours_before: int = 0
    """How many hours before a period it reads too."""
    reads_column_names: bool = True
    """False when a rewrite upstream, which moves values between columns, cannot change its rows."""
    changes_answers: bool = True
    """False when the lake gives the same answers, only more slowly, while it is behind."""
    retention: timedelta | None = None
    upstream_retention: timedelta | None = None

    def is_final(self, period: Period) -> bool:
        """Once it or what it is made from has expired, a period is never built again."""
        return is_expired(period, self.retention) or is_expired(period, self.upstream_retention)

    def remove(self, context: RunContext, periods: Sequence[Period]) -> None:
        remove_periods(self.table(context), periods)

    @abstractmethod
    def schema(self, upstream: Snapshot) -> Mapping[str, pl.DataType]:
        """Without partition columns. The types must follow from the settings alone, never from the data."""

    @abstractmethod
    def write_rows(self, context: RunContext, writer: FileWriter, inputs: Inputs) -> int:
        """All of the period's. Returns their number."""

    def write_part(self, context: RunContext, writer: FileWriter, inputs: Inputs, keys: list[str]) -> int | None:
        """Writes what some of a team's upstream files add, and returns its rows. None if it has no parts."""
        return None

    def hours_read(self, period: Period) -> list[Hour]:
        return [*(period.hours[0] + back for back in range(-self.hours_before, 0)), *period.hours]

    def fingerprint(self, upstream: Snapshot, period: Period) -> int:
        parts = [self.digest, *map(upstream.version, self.hours_read(period))]
        for other in (upstream.table.sibling(name).open() for name in self.also_reads):
            parts += map(other.version, period.hours) if other else ()
        if self.reads_column_names and self.upstream == EVENTS:
            parts += filter(None, (upstream.mark(FILES, hour) for hour in period.hours))
        return fingerprint(parts)

    def is_stale(self, own: Snapshot | None, upstream: Snapshot, period: Period) -> bool:
        if self.is_final(period):
            return False
        if own and own.was_edited(period):
            return True
        version = own.version(period) if own else NO_VERSION
        has_data = version != NO_VERSION or any(map(upstream.version, period.hours))
        return has_data and not was_built_from(version, self.fingerprint(upstream, period))

    def staged_name(self, own: Snapshot, upstream: Snapshot, period: Period) -> str:
        start = fingerprint([own.version(period), *own.files_of(period)])
        return f"{period}_{start:010x}{self.fingerprint(upstream, period):010x}"

    def prepare(self, context: RunContext, periods: Sequence[Period]) -> None:
        table, upstream = self.table(context), context.lake.table(self.upstream)
        if upstream.open() is None:
            raise self._not_built(periods[0])
        schema = self._schema(context)
        table.open_or_create(schema, DAILY if self.daily else HOURLY)

        def with_new_columns(current: Snapshot) -> Columns | None:
            is_short = not schema.keys() <= current.schema.keys()
            return ({**current.schema, **schema}, {}) if is_short and not _is_retyped(current, schema) else None

        change_columns(table, with_new_columns)
        upstream.refresh()

    def plan(self, context: RunContext, period: Period, force: bool) -> Inputs | None:
        table, upstream = self.table(context), context.lake.table(self.upstream).snapshot
        base, ahead = table.snapshot.version(period), context.written_ahead.pop(self.name, ())
        parts = [part for part in ahead if (part.base, part.digest) == (base, self.digest)]
        inputs = Inputs(period, base, upstream, force=force, parts=parts)
        if self.is_final(period):
            return None
        if isinstance(period, Hour) and not any(inputs.versions) and context.source_files(period):
            raise self._not_built(period)
        if self.is_stale(table.snapshot, upstream, period):
            is_staged = self.is_retyped(context) and self.staged_name(table.snapshot, upstream, period) in Staging(
                table
            ).names_of(period)
            return None if is_staged else inputs
        if inputs.base == NO_VERSION:
            return None
        with suppress(FileVanishedError):  # a lost ledger is made again with the rows
            table.ledger(period, inputs.base, DownstreamLedger)
            return inputs if force else None
        return inputs

    def write(self, context: RunContext, plan: Inputs) -> Update | None:
        table, staged = self.table(context), self.is_retyped(context)
        with (
            FileWriter(table, plan.period, plan.base, staged=staged) as writer,
            explained_engine_errors(plan.upstream.table.store.url),
        ):
            rows = self.write_rows(context, writer, plan)
        removed = table.snapshot.files_of(plan.period)
        update = self._update(plan, writer, removed, rows, Growth(files_mark(file.key for file in writer.written)))
        if not staged:
            return update
        Staging(table).put(self.staged_name(table.snapshot, plan.upstream, plan.period), update)
        return None

    def _update(self, plan: Inputs, writer: FileWriter, removed: list[str], rows: int, growth: Growth) -> Update:
        upstream_files = files_mark(plan.upstream.files_of(plan.period))
        ledger = DownstreamLedger(plan.versions, self.digest, rows, dict(plan.counts), upstream_files, growth)
        return Update(
            str(plan.period),
            plan.base,
            self.fingerprint(plan.upstream, plan.period),
            writer.written,
            removed,
            {LEDGER: encode_ledger(ledger)},
            repairs=files_mark(writer.table.snapshot.files_of(plan.period)),
        )

    def finish(self, context: RunContext, periods: Sequence[Period]) -> None:
        """One column cannot have two types. So when new settings retype one, every period is staged first."""
        if not self.is_retyped(context):
            return
        table, upstream, schema = self.table(context), context.lake.table(self.upstream).snapshot, self._schema(context)
        for period in map(parse_period, table.snapshot.versions):
            # No run is ever made for a period before `start`.
            if self.is_final(period):
                self._stage_converted(context, period)
            elif period.hours[0].day < context.settings.first_day and (plan := self.plan(context, period, force=False)):
                self.write(context, plan)

        def change_for(current: Snapshot) -> TableChange | None:
            hours = map(parse_period, upstream.versions)
            all_periods = {
                *map(parse_period, current.versions),
                *(hour.hours[0].day if self.daily else hour for hour in hours),
            }
            updates = {self.staged_name(current, upstream, one): bool(current.files_of(one)) for one in all_periods}
            return TableChange((schema, {}), updates) if _is_retyped(current, schema) else None

        Staging(table).commit(change_for)

    def _stage_converted(self, context: RunContext, period: Period) -> None:
        """A period that cannot be built again keeps its rows, as far as they read as the new types."""
        own, upstream = self.table(context).snapshot, context.lake.table(self.upstream).snapshot
        if (name := self.staged_name(own, upstream, period)) in Staging(own.table).names_of(period):
            return
        schema, keys = self._schema(context), own.files_of(period)
        kept = [pl.col(column).cast(dtype, strict=False) for column, dtype in schema.items() if column in own.schema]
        with FileWriter(own.table, period, own.version(period), staged=True) as writer:
            for key in keys:
                writer.write(team_of(key), own.scan([key]).select(kept))
            Staging(own.table).put(name, Update(str(period), own.version(period), None, writer.written, keys))

    def _schema(self, context: RunContext) -> Mapping[str, pl.DataType]:
        upstream = context.lake.table(self.upstream).snapshot
        with explained_engine_errors(upstream.table.store.url):
            return upstream.remember((self.name, self.digest), lambda: self.schema(upstream))

    def is_retyped(self, context: RunContext) -> bool:
        return _is_retyped(self.table(context).snapshot, self._schema(context))

    def result(self, context: RunContext, period: Period, plan: Inputs | None) -> BuildResult:
        result = super().result(context, period, plan)
        if result.version == NO_VERSION:
            return result
        ledger = self.table(context).ledger(period, result.version, DownstreamLedger)
        return replace(result, rows=ledger.rows, counts=ledger.counts)

    def _not_built(self, period: Period) -> LakeError:
        return LakeError(f"{self.name} is made from {self.upstream}, which is not built for {period}. Build it first.")


def _is_retyped(snapshot: Snapshot, schema: Mapping[str, pl.DataType]) -> bool:
    return any(snapshot.schema.get(name, dtype) != dtype for name, dtype in schema.items())


@dataclass(frozen=True, kw_only=True)
class DerivedTable(DownstreamTable):
    """A lake table whose rows are a function of one team's upstream rows."""

    lineage: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each column, the upstream columns or field paths that it comes from."""
    figures: Mapping[str, pl.Expr] = field(default_factory=dict)
    """Numbers over a period's rows, which the UI plots."""

    @abstractmethod
    def transform(self, rows: TeamRows, inputs: Inputs) -> pl.LazyFrame:
        """One team's rows, without partition columns. With no files, it must still give the right schema."""

    def schema(self, upstream: Snapshot) -> Mapping[str, pl.DataType]:
        return self.transform(TeamRows(upstream, []), Inputs(Hour.running(), NO_VERSION, upstream)).collect_schema()

    def write_team(self, context: RunContext, writer: FileWriter, rows: TeamRows, inputs: Inputs) -> int:
        return writer.write(team_of(rows.files[0]), self.transform(rows, inputs))

    def write_rows(self, context: RunContext, writer: FileWriter, inputs: Inputs) -> int:
        teams = groupby(inputs.upstream.files(HourRange.of(inputs.period)), team_of)
        return sum(
            self._write_whole(context, writer, TeamRows(inputs.upstream, list(keys)), inputs) for _, keys in teams
        )

    def _write_whole(self, context: RunContext, writer: FileWriter, rows: TeamRows, inputs: Inputs) -> int:
        return self.write_team(context, writer, rows, inputs)
