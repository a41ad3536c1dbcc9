"""What `sql`, `find`, `fields` and `report` share: a scope, and notices of what the answer may be missing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cx_pipeline.cli.output import notice
from cx_pipeline.hours import HourRange
from cx_pipeline.settings.model import Settings

if TYPE_CHECKING:
    from cx_pipeline.query.gaps import CoverageCheck


@contextmanager
def asking(settings: Settings, hours: HourRange, teams: Sequence[str] | None) -> Iterator["CoverageCheck"]:
    """The notices come last, where a long answer cannot push them off the screen."""
    from cx_pipeline.query.gaps import CoverageCheck
    from cx_pipeline.query.scope import Scope

    check = CoverageCheck(Scope(settings, hours, teams or ()))
    try:
        yield check
    finally:
        for line in check.coverage.notices():
            notice(line)
