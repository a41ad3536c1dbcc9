"""Finds the retained rows that came back in a later file, as when the archive merges small files into one.

A retained row is dropped when a row of a later file holds the same event. Each later row may replace only one row of
a given age, so a side file records its match. `reach` there is the generation of the row that it last replaced: it
can still replace an older one, which happens when a merged file is merged again.
"""

from collections.abc import Sequence

import polars as pl

from cx_pipeline.events.ledger import SourceEntry

IDENTITY = ["source_file", "source_row"]
MATCHES_FILE = "twins.parquet"
NO_MATCHES = pl.DataFrame(
    schema={"source_file": pl.String, "source_row": pl.Int64, "reach": pl.Int64, "stood_in_for": pl.String}
)

_SAME = ["logid", "timestamp", "applicationname", "payload_bytes", "content"]


def may_have_duplicates(entries: Sequence[SourceEntry]) -> bool:
    retained = [entry.generation for entry in entries if entry.retained and entry.dropped < entry.rows]
    return bool(retained) and min(retained) < max(entry.generation for entry in entries)


def event_keys(rows: pl.LazyFrame) -> pl.DataFrame:
    """What makes two rows duplicates. Rows without a `logid` must be equal in every value."""
    keys = [*IDENTITY, *_SAME[:-1]]
    named = rows.filter(pl.col("logid").is_not_null()).select(*keys, content=pl.lit(0, pl.UInt64)).collect()
    unnamed = rows.filter(pl.col("logid").is_null())
    if not unnamed.select(pl.len()).collect().item():
        return named
    values = pl.struct(pl.exclude(*IDENTITY, "overflow"), pl.col("overflow").map.entries())
    return pl.concat([named, unnamed.select(*keys, content=values.hash()).collect()])


def match_duplicates(
    keys: pl.DataFrame, entries: Sequence[SourceEntry], matches: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """For one team: the identities of the retained rows to drop, and the matches from now on."""
    files = pl.DataFrame(
        [(entry.key, entry.generation, entry.retained) for entry in entries],
        schema={"source_file": pl.String, "generation": pl.Int64, "retained": pl.Boolean},
        orient="row",
    )
    rows = (
        keys.join(files, on="source_file")
        .join(matches, on=IDENTITY, how="left")
        .with_columns(pl.col("reach").fill_null(pl.col("generation")))
    )
    dropped = [rows.select(IDENTITY).clear()]
    for generation in sorted({entry.generation for entry in entries if entry.retained}):
        leaving = _numbered(rows.filter("retained", generation=generation))
        pairs = leaving.join(_numbered(rows.filter(pl.col("reach") > generation)), on=[*_SAME, "nth"], nulls_equal=True)
        dropped.append(pairs.select(IDENTITY))
        taken = pairs.select(
            "reach", source_file="source_file_right", source_row="source_row_right", stood_in_for="source_file"
        )
        rows = rows.join(dropped[-1], on=IDENTITY, how="anti").update(taken, on=IDENTITY)
    return pl.concat(dropped), rows.drop_nulls("stood_in_for").select(NO_MATCHES.columns)


def _numbered(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort("reach", *IDENTITY).with_columns(nth=pl.int_range(pl.len()).over(_SAME))
