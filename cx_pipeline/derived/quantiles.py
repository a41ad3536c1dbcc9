"""An exact quantile of more values than memory should hold, in two passes."""

import math

import polars as pl

from cx_pipeline.flatten.streaming import batches

_STEP = 128


def large_quantile(rows: pl.LazyFrame, fraction: float) -> float | None:
    """Of the one column, with linear interpolation. A sample tells which few values can be near the answer."""
    values = rows.select(value=pl.first().cast(pl.Float64)).drop_nulls()
    samples, count = [], 0
    for batch in batches(values):
        samples.append(batch["value"].sort().gather_every(_STEP))
        count += len(batch)
    if not count:
        return None
    sample, rank = pl.concat(samples).sort(), fraction * (count - 1)
    # Each sampled value stands for `_STEP` values, except the last of each batch, which may stand for fewer.
    first, last = math.floor(rank) // _STEP, math.ceil(rank) // _STEP + len(samples)
    low, high = sample[first], sample[last] if last < len(sample) else math.inf
    below, parts = 0, []
    for batch in batches(values):
        below += len(batch.filter(pl.col("value") < low))
        parts.append(batch.filter(pl.col("value").is_between(low, high)).group_by("value").len())
    near = pl.concat(parts).sort("value")
    ends = near["len"].cast(pl.Int64).cum_sum() + below
    before, after = (near["value"][ends.search_sorted(whole(rank), "right")] for whole in (math.floor, math.ceil))
    return float(before + (after - before) * (rank % 1))
