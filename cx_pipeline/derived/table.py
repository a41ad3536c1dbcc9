"""What it takes to define a table that is computed from another."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from cx_pipeline.hours import Hour, Period, team_of
from cx_pipeline.lake.read import Selection
from cx_pipeline.lake.table import Table
from cx_pipeline.lake.versions import fingerprint
from cx_pipeline.results import BuildResult, Check
from cx_pipeline.run_context import EVENTS, RunContext


@dataclass(frozen=True)
class Inputs:
    """One period of the upstream table."""

    pipeline: RunContext
    period: Period
    selection: Selection
    built_hours: Sequence[Hour]
    counts: Counter[str] = field(default_factory=Counter)
    """Whatever a derivation counts here is kept in its ledger, and reported with every run."""

    def by_team(self) -> Iterator[tuple[str, Selection]]:
        snapshot, files = self.selection.snapshot, self.selection.files
        for team in sorted(set(map(team_of, files))):
            yield team, Selection(snapshot, [key for key in files if team_of(key) == team])


@dataclass(frozen=True)
class Published:
    """Rows that are kept outside the lake."""

    location: str
    columns: Mapping[str, str]
    """Name to type."""


@dataclass(frozen=True, kw_only=True)
class DerivedTable(ABC):
    name: str
    description: str
    """States the grain: "One row for each …"."""
    group: str
    digest: str
    """Changes whenever the same input would give other rows. Every period is then stale."""
    upstream: str = EVENTS
    daily: bool = False
    kinds: Sequence[str] = ("polars", "deltalake")
    lineage: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each column, the upstream columns or field paths that it comes from."""
    checks: Sequence[Check] = ()
    preview_order: Sequence[str] = ()
    """The columns whose largest values come first in the UI's preview."""

    @abstractmethod
    def transform(self, rows: Selection, inputs: Inputs) -> pl.LazyFrame:
        """One team's rows, without partition columns. With no files, it must still give the right schema.

        The types must follow from the settings alone, never from the data: a retyped column starts the table over.
        """

    def frames(self, inputs: Inputs) -> Iterator[tuple[str, pl.LazyFrame]]:
        return ((team, self.transform(rows, inputs)) for team, rows in inputs.by_team())

    def table(self, pipeline: RunContext) -> Table:
        return pipeline.lake.table(self.name)

    def published(self, pipeline: RunContext) -> Published | None:
        """Where the rows are, if `table` only keeps their books."""
        return None

    def reported(self, result: BuildResult) -> BuildResult:
        """A build of `table` as users and checks should see it."""
        return result

    def fingerprint(self, upstream_tokens: Sequence[int]) -> int:
        return fingerprint([self.digest, *upstream_tokens])
