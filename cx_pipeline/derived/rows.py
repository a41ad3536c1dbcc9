"""The upstream rows that a derived table works on."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import polars as pl

from cx_pipeline.lake.read import Selection, row_groups


@dataclass(frozen=True)
class TeamRows(Selection):
    """The rows of one team's data files, or only those of them that came from `source_files`."""

    source_files: Sequence[str] | None = None

    @property
    def rows(self) -> pl.LazyFrame:
        return self.wanted(super().rows)

    def wanted(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows if self.source_files is None else rows.filter(pl.col("source_file").is_in(self.source_files))

    def row_groups(self, columns: Set[str]) -> Iterator[pl.DataFrame]:
        """As stored, with those of the columns that each one uses."""
        names = columns if self.source_files is None else {*columns, "source_file"}
        groups = (group for key in self.files for group in row_groups(self, key, names.__contains__))
        return filter(len, (self.wanted(group.lazy()).collect() for group in groups))
