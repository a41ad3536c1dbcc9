"""Tables that are computed from another table, a period at a time."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import msgspec
import polars as pl

from cx_pipeline.errors import FileVanishedError, LakeError
from cx_pipeline.hours import Hour, HourRange, Period, team_of
from cx_pipeline.lake.errors import explained_engine_errors
from cx_pipeline.lake.read import Selection
from cx_pipeline.lake.table import DAILY, HOURLY, LEDGER, Snapshot, encode_ledger
from cx_pipeline.lake.transaction import FileWriter, Update, adopt_schema
from cx_pipeline.lake.versions import NO_VERSION, fingerprint, was_built_from
from cx_pipeline.run_context import EVENTS, RunContext
from cx_pipeline.table_spec import BuildResult, TableSpec


class DownstreamLedger(msgspec.Struct, frozen=True):
    upstream_versions: list[int] = msgspec.field(name="upstream_tokens")
    settings_digest: str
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

    @abstractmethod
    def schema(self, upstream: Snapshot) -> Mapping[str, pl.DataType]:
        """Without partition columns. The types must follow from the settings alone, never from the data."""

    @abstractmethod
    def frames(self, context: RunContext, inputs: Inputs) -> Iterator[tuple[str, pl.LazyFrame]]:
        """Each team with its rows."""

    def fingerprint(self, upstream_versions: Sequence[int]) -> int:
        return fingerprint([self.digest, *upstream_versions])

    def is_stale(self, version: int, upstream_versions: Sequence[int]) -> bool:
        has_data = version != NO_VERSION or any(upstream_versions)
        return has_data and not was_built_from(version, self.fingerprint(upstream_versions))

    def prepare(self, context: RunContext, periods: Sequence[Period]) -> None:
        table, upstream = self.table(context), context.lake.table(self.upstream)
        if (snapshot := upstream.open()) is None:
            raise self._not_built(periods[0])
        with explained_engine_errors(upstream.store.url):
            schema = self.schema(snapshot)
        table.open_or_create(schema, DAILY if self.daily else HOURLY)
        adopt_schema(table, schema)
        upstream.refresh()

    def plan(self, context: RunContext, period: Period, force: bool) -> Inputs | None:
        table = self.table(context)
        inputs = Inputs(period, table.snapshot.version(period), context.lake.table(self.upstream).snapshot)
        if isinstance(period, Hour) and not any(inputs.versions) and context.source_files(period):
            raise self._not_built(period)
        if self.is_stale(inputs.base, inputs.versions):
            return inputs
        if inputs.base == NO_VERSION:
            return None
        with suppress(FileVanishedError):  # a lost ledger is made again with the rows
            table.ledger(period, inputs.base, DownstreamLedger)
            return inputs if force else None
        return inputs

    def write(self, context: RunContext, plan: Inputs) -> Update:
        table = self.table(context)
        with (
            FileWriter(table, plan.period, plan.base) as writer,
            explained_engine_errors(plan.upstream.table.store.url),
        ):
            rows = sum(writer.write(team, frame) for team, frame in self.frames(context, plan))
        ledger = encode_ledger(DownstreamLedger(plan.versions, self.digest, rows, dict(plan.counts)))
        removed = table.snapshot.files_of(plan.period)
        return Update(
            str(plan.period), plan.base, self.fingerprint(plan.versions), writer.written, removed, {LEDGER: ledger}
        )

    def result(self, context: RunContext, period: Period, plan: Inputs | None) -> BuildResult:
        result = super().result(context, period, plan)
        if result.version == NO_VERSION:
            return result
        ledger = self.table(context).ledger(period, result.version, DownstreamLedger)
        return replace(result, rows=ledger.rows, counts=ledger.counts)

    def _not_built(self, period: Period) -> LakeError:
        return LakeError(f"{self.name} is made from {self.upstream}, which is not built for {period}. Build it first.")


@dataclass(frozen=True, kw_only=True)
class DerivedTable(DownstreamTable):
    """A lake table whose rows are a function of one team's upstream rows."""

    lineage: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each column, the upstream columns or field paths that it comes from."""
    preview_order: Sequence[str] = ()
    """The columns whose largest values come first in the UI's preview."""

    @abstractmethod
    def transform(self, rows: Selection, inputs: Inputs) -> pl.LazyFrame:
        """One team's rows, without partition columns. With no files, it must still give the right schema."""

    def schema(self, upstream: Snapshot) -> Mapping[str, pl.DataType]:
        return self.transform(Selection(upstream, []), Inputs(Hour.running(), NO_VERSION, upstream)).collect_schema()

    def frames(self, context: RunContext, inputs: Inputs) -> Iterator[tuple[str, pl.LazyFrame]]:
        files = inputs.upstream.files(HourRange.of(inputs.period))
        for team in sorted(set(map(team_of, files))):
            rows = Selection(inputs.upstream, [key for key in files if team_of(key) == team])
            yield team, self.transform(rows, inputs)
