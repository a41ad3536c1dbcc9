"""What the log says of each data file's values, so that a query can pass over a file without opening it."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

import polars as pl

BOUNDED = {"timestamp": pl.Datetime("us", "UTC"), "applicationname": pl.String(), "severity": pl.String()}


def file_bounds(statistics: Sequence[str | None], schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """From Delta's JSON, one row for each file: `len`, and a column's `_min`, `_max` and `_nc`, its count of nulls.

    Those are Polars' names. Null stands for unknown.
    """
    names = [name for name, dtype in BOUNDED.items() if schema.get(name) == dtype]
    texts, counts = (pl.Struct(dict.fromkeys(BOUNDED, dtype)) for dtype in (pl.String(), pl.Int64()))
    layout = pl.Struct({"numRecords": pl.Int64(), "minValues": texts, "maxValues": texts, "nullCount": counts})
    try:
        logged = pl.Series(statistics, dtype=pl.String).str.json_decode(layout)
    except pl.exceptions.PolarsError:  # statistics are optional, so damaged ones stop no query
        logged = pl.Series([None] * len(statistics), dtype=layout)
    columns = {"len": pl.col("numRecords").cast(pl.get_index_type(), strict=False)}
    for name in names:
        low, high, nulls = (pl.col(part).struct[name] for part in ("minValues", "maxValues", "nullCount"))
        if name == "timestamp":
            low, high = (text.str.to_datetime("%+", time_unit="us", strict=False) for text in (low, high))
            high += timedelta(microseconds=999)  # other writers round it down to a millisecond
        nulls = nulls.cast(pl.get_index_type(), strict=False)
        columns |= {f"{name}_min": low, f"{name}_max": high, f"{name}_nc": nulls}
    return logged.struct.unnest().select(**columns)
