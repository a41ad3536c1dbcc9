"""What a build reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cx_pipeline.hours import Period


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
