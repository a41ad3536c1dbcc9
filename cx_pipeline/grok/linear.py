"""Matches a column of lines with Polars, in time linear in their length."""

from collections.abc import Sequence

import polars as pl

from cx_pipeline.grok.relaxation import LINE, Relaxation
from cx_pipeline.grok.rendering import render
from cx_pipeline.grok.tree import Group, Node, group_labels

MATCHED = "matched"
"""True, false, or null where the engine cannot tell."""


class LinearEngine:
    def __init__(self, root: Node, labels: Sequence[str]) -> None:
        relaxed = Relaxation(root, set(labels))
        kept = group_labels(relaxed.root)  # groups inside a look-around are gone
        expression = render(Group(relaxed.root, MATCHED), {MATCHED, *labels, *relaxed.labels})
        self._groups = pl.col(LINE).str.extract_groups(expression).struct.unnest()
        trusted = pl.all_horizontal(True, *(check.fill_null(True) for check in relaxed.checks))
        self._results = [
            pl.when(trusted).then(pl.col(MATCHED).is_not_null()).alias(MATCHED),
            *(pl.col(label) if label in kept else pl.lit(None, pl.String).alias(label) for label in labels),
        ]

    def search(self, lines: pl.Series) -> pl.DataFrame:
        """`MATCHED` and each group's text, for each line."""
        return lines.to_frame(LINE).lazy().with_columns(self._groups).select(self._results).collect()
