"""What a build reports."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from cx_pipeline.hours import Period
from cx_pipeline.run_context import RunContext


@dataclass(frozen=True)
class BuildResult:
    """The state of one period of one table after a build, and what the build did to get there."""

    table: str
    period: Period
    token: int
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
class RunOutcome:
    """How a run over every table of one period ended."""

    period: Period
    events: int = 0
    seconds: float = 0.0
    errors: Sequence[str] = ()
    warnings: Sequence[str] = ()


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
