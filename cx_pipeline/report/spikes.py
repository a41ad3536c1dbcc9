"""Finds the hours in which an application failed far more often than it usually does."""

import polars as pl

_FEWEST_ERRORS = 5
_TIMES_USUAL = 2
_STANDARD_DEVIATIONS = 5


def mark_spikes(rates: pl.DataFrame) -> pl.DataFrame:
    """Adds `usual` and `is_spike` to rows of `applicationname`, `events`, `errors` and `error_rate`, one an hour."""
    # The median stays put when the range holds an incident. The lower one does even when it is one hour of two.
    usual = pl.col("error_rate").quantile(0.5, "lower").over("applicationname")
    errors, expected = pl.col("errors"), (pl.col("usual") * pl.col("events")).clip(lower_bound=0.5)
    # Errors that come by chance scatter by the square root of their number, so a quiet application needs more.
    beyond_chance = errors >= expected + _STANDARD_DEVIATIONS * expected.sqrt()
    return rates.with_columns(usual=usual).with_columns(
        is_spike=(errors >= _FEWEST_ERRORS) & (errors >= _TIMES_USUAL * expected) & beyond_chance
    )
