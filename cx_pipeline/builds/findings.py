"""Checks on one period of a table, free of Dagster."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from cx_pipeline.builds.pipeline import Pipeline
from cx_pipeline.builds.result import BuildResult


@dataclass(frozen=True)
class Finding:
    passed: bool
    summary: str
    figures: Mapping[str, int | float | str] = field(default_factory=dict)


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    evaluate: Callable[[Pipeline, BuildResult], Finding]
    means_wrong_rows: bool = False
    """True when a failure is our table's fault. Otherwise it is news about the logs, and only a warning."""


def share(part: int, whole: int) -> float:
    return part / whole if whole else 0.0
