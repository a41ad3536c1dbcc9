"""Walks a list of days a little at each tick, so that no tick grows with the archive's age."""

import time
from collections.abc import Callable, Iterable

from cx_pipeline.hours import Day


def rotate(days: Iterable[Day], resume: str, most_days: int, deadline: float, visit: Callable[[Day], bool]) -> str:
    """Visits days from `resume` back in time, and returns the day to resume at; empty once it reached the oldest.

    `visit` returns False to stop and come back to its day. The first day is visited even past the deadline.
    """
    newest_first = sorted(days, reverse=True)
    remaining = [day for day in newest_first if str(day) <= resume] or newest_first
    for done, day in enumerate(remaining):
        if (done and (done >= most_days or time.monotonic() > deadline)) or not visit(day):
            return str(day)
    return ""
