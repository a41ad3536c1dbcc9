"""The two engines that match lines.

Polars matches a whole column in time linear in its length. The `regex` module knows every construct, but goes line by
line and needs a time limit.
"""

import time
from collections.abc import Collection
from contextlib import suppress

import polars as pl
import regex

from cx_pipeline.grok.relaxation import LINE, Relaxation
from cx_pipeline.grok.tree import (
    Anchor,
    CaptureGroup,
    Node,
    Sequence,
    backreferenced_labels,
    group_labels,
    render,
    unrolled_size,
)

MATCHED = "matched"
"""True, false, or null where the engine cannot tell."""
# Each character can cost a step for each part of the pattern, and Polars cannot be stopped. Nested counts such as
# (a{1,300}){1,300} are therefore left to the engine that has a time limit.
_MOST_PARTS = 20_000

SECONDS_FOR_ONE_LINE = 0.25
# A limit for each line alone would still let a million bad lines take days. So a column has a time budget, and each
# line adds to it several times what a reasonable pattern needs.
RESERVE_SECONDS = 2.0
_SECONDS_EARNED_BY_LINE = 100e-6
_SECONDS_EARNED_BY_CHARACTER = 1e-6


def result_schema(labels: Collection[str]) -> dict[str, type[pl.DataType]]:
    return {MATCHED: pl.Boolean, **dict.fromkeys(labels, pl.String)}


class LinearEngine:
    def __init__(self, root: Node, labels: Collection[str], *, only_at_start: bool = False) -> None:
        """With `only_at_start`, which is quicker, a line that does not begin with a match stays undecided."""
        relaxed = Relaxation(Sequence((Anchor.START, root)) if only_at_start else root, set(labels))
        self._labels = labels
        self._is_small_enough = unrolled_size(root, lambda repeat: repeat.most or repeat.least or 1) <= _MOST_PARTS
        kept = group_labels(relaxed.root)  # groups inside a look-around are gone
        self._expression = render(CaptureGroup(relaxed.root, MATCHED), {MATCHED, *labels, *relaxed.labels})
        found = pl.col(MATCHED).is_not_null()
        trusted = pl.all_horizontal(found | (not only_at_start), *(check.fill_null(True) for check in relaxed.checks))
        self._results = [
            pl.when(trusted).then(found).alias(MATCHED),
            *(pl.col(label) if label in kept else pl.lit(None, pl.String).alias(label) for label in labels),
        ]

    def search(self, lines: pl.Series) -> pl.DataFrame:
        """`MATCHED` and each group's text, for each line."""
        if self._is_small_enough:
            with suppress(pl.exceptions.ComputeError):  # Polars has a size limit too, which \p{L}{1,500} exceeds
                groups = pl.col(LINE).str.extract_groups(self._expression).struct.unnest()
                return lines.to_frame(LINE).lazy().with_columns(groups).select(self._results).collect()
        return pl.DataFrame(schema=result_schema(self._labels)).clear(len(lines))


class BacktrackingEngine:
    def __init__(self, root: Node, labels: Collection[str] = ()) -> None:
        self._labels = labels
        self._compiled = regex.compile(render(root, {*labels, *backreferenced_labels(root)}), cache_pattern=False)

    def find(self, line: str, start: int = 0) -> regex.Match[str] | None:
        """Raises TimeoutError."""
        return self._compiled.search(line, start, timeout=SECONDS_FOR_ONE_LINE)

    def search(self, lines: pl.Series) -> pl.DataFrame:
        """`MATCHED`, null where time ran out, and each group's text, for each line."""
        no_captures = (None,) * len(self._labels)
        rows: list[tuple[bool | str | None, ...]] = []
        deadline = time.thread_time() + RESERVE_SECONDS
        for line in lines:
            if line is None:
                rows.append((False, *no_captures))
                continue
            earned = _SECONDS_EARNED_BY_LINE + _SECONDS_EARNED_BY_CHARACTER * len(line)
            deadline += earned
            allowed = max(earned, min(SECONDS_FOR_ONE_LINE, deadline - time.thread_time()))
            try:
                found = self._compiled.search(line, timeout=allowed)
            except TimeoutError:
                rows.append((None, *no_captures))
            else:
                rows.append((True, *map(found.group, self._labels)) if found else (False, *no_captures))
        return pl.DataFrame(rows, result_schema(self._labels), orient="row")
