"""Saves memory by storing each repeated group of values, such as a set of labels, only once."""

from dataclasses import dataclass, field

import polars as pl

_MOST_SHARED_ROWS = 8192


@dataclass(frozen=True)
class Packed:
    own: pl.DataFrame
    shared: dict[str, pl.DataFrame] = field(default_factory=dict)
    """For a column of `own` that holds positions, the frame of values that it points into."""

    def unpacked(self) -> pl.DataFrame:
        columns = [column for column in self.own.get_columns() if column.name not in self.shared]
        taken = {column.name for column in columns}
        for name, values in self.shared.items():
            # A name that is taken has values only in rows of `values` that this frame does not point to.
            if free := [column for column in values.get_columns() if column.name not in taken]:
                columns += pl.DataFrame(free)[self.own[name]].get_columns()
        return pl.DataFrame(columns)

    def unpacked_if_large(self) -> "Packed":
        """Shared frames always stay in memory, so large ones are better unpacked."""
        return (
            Packed(self.unpacked()) if any(len(values) > _MOST_SHARED_ROWS for values in self.shared.values()) else self
        )
