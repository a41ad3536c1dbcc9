"""What the pipeline needs to know of a table: how to plan and write a period of it, and how to check one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from cx_pipeline.hours import Period
from cx_pipeline.lake.table import Table
from cx_pipeline.lake.transaction import Update
from cx_pipeline.run_context import RunContext

Plan = TypeVar("Plan")


@dataclass(frozen=True)
class BuildResult:
    """The state of one period of one table after a build, and what the build did to get there."""

    table: str
    period: Period
    version: int
    changed: bool
    """False when the period was already current, or has no data."""
    rows: int = 0
    files: int = 0
    bytes: int = 0
    seconds: float = 0.0
    new_columns: tuple[str, ...] = ()
    counts: Mapping[str, int] = field(default_factory=dict)
    """What else the table counts, such as source files read or lines matched."""


@dataclass(frozen=True)
class CheckResult:
    passed: bool
    summary: str
    figures: Mapping[str, int | float | str] = field(default_factory=dict)


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    evaluate: Callable[[RunContext, BuildResult], CheckResult]
    means_wrong_rows: bool = False
    """True when a failure is our table's fault. Otherwise it is news about the logs, and only a warning."""


def share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0


@dataclass(frozen=True, kw_only=True)
class TableSpec(ABC, Generic[Plan]):
    """`pipeline.build` calls the methods in the order given here, and commits between `write` and `finish`."""

    name: str
    description: str
    """States the grain: "One row for each …"."""
    group: str
    upstream: str
    daily: bool = False
    has_fields: bool = False
    """Its columns come with the events, and its files are rewritten as they change."""
    kinds: Sequence[str] = ("polars", "deltalake")
    checks: Sequence[Check] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    """What each of its columns means."""
    preview_order: Sequence[str] = ()
    """The columns whose largest values come first in the UI's preview, after the worst severities."""

    def table(self, context: RunContext) -> Table:
        return context.lake.table(self.name)

    @abstractmethod
    def prepare(self, context: RunContext, periods: Sequence[Period]) -> None:
        """Opens or creates the table, and only then looks at its inputs.

        The other way round, a run with an old view of the inputs could undo a newer run's commit.
        """

    @abstractmethod
    def plan(self, context: RunContext, period: Period, force: bool) -> Plan | None:
        """None when the period is current, or has no data."""

    @abstractmethod
    def write(self, context: RunContext, plan: Plan) -> Update | None:
        """None when the update is staged, to wait for a change of the whole table."""

    def finish(self, context: RunContext, periods: Sequence[Period]) -> None:
        """Those periods are now current."""

    def result(self, context: RunContext, period: Period, plan: Plan | None) -> BuildResult:
        snapshot = self.table(context).snapshot
        sizes = list(map(snapshot.size, snapshot.files_of(period)))
        return BuildResult(
            self.name, period, snapshot.version(period), plan is not None, files=len(sizes), bytes=sum(sizes)
        )
