"""Matches lines one by one with the `regex` module, which knows every construct but can take for ever."""

import time
from collections.abc import Sequence

import polars as pl
import regex

from cx_pipeline.grok.linear import result_schema
from cx_pipeline.grok.rendering import render
from cx_pipeline.grok.tree import Node, recalled_labels

SECONDS_FOR_ONE_LINE = 0.25
# A limit for each line alone would still let a million bad lines take days. So a column has a reserve, and each line
# adds several times what a sound pattern needs for it.
RESERVE_SECONDS = 2.0
_SECONDS_EARNED_BY_LINE = 100e-6
_SECONDS_EARNED_BY_CHARACTER = 1e-6


class BacktrackingEngine:
    def __init__(self, root: Node, labels: Sequence[str] = ()) -> None:
        self._labels = labels
        self._compiled = regex.compile(render(root, {*labels, *recalled_labels(root)}), cache_pattern=False)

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
