"""Takes measures in two steps, first of each batch and then of those results, so that no step holds every row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack

import polars as pl

from cx_pipeline.derived.quantiles import large_quantile
from cx_pipeline.fields.fixed_columns import SEVERITIES
from cx_pipeline.flatten.streaming import batches, lazy_frames
from cx_pipeline.settings.aggregates import Measure
from cx_pipeline.storage.spill import Spill, in_parts

ORDERINGS = ("min", "max")
ADDING_UP = ("count", "count_if", "sum", *ORDERINGS)
LARGE_GROUP_ROWS = 1_000_000
"""The values of a larger group are not brought together for a quantile."""

_ROWS = "rows of the group"


def is_ranked(measure: Measure) -> bool:
    return measure.function in ORDERINGS and measure.source == "severity"


def totals(rows: pl.LazyFrame, groups: Sequence[str], measures: Mapping[str, Measure]) -> pl.LazyFrame:
    """`rows` has a column for each group, and one with the values of each measure that has a source."""
    inputs = rows.select([*groups, *(name for name, measure in measures.items() if measure.source)] or pl.nth(0))
    steps = {name: _steps(pl.col(name), measure) for name, measure in measures.items()}
    firsts, seconds = ({name: pair[step] for name, pair in steps.items()} for step in (0, 1))
    distinct = [name for name, measure in measures.items() if measure.function == "count_distinct"]
    quantiles = [name for name, measure in measures.items() if measure.function in ("median", "quantile")]
    others = {name: first for name, first in firsts.items() if name not in distinct}

    def grouped(frame: pl.DataFrame, results: Mapping[str, pl.Expr]) -> pl.DataFrame:
        return frame.group_by(groups).agg(**results) if groups else frame.select(**results)

    # Some measures of a group may be in no frame of its part. Without groups, this is also the row of an empty hour.
    of_no_rows = grouped(inputs.collect_schema().to_frame(), firsts)

    def finished(part: pl.DataFrame) -> pl.DataFrame:
        result = grouped(pl.concat([of_no_rows, part], how="diagonal"), seconds)
        result = result.cast({pl.Int128: pl.Int64}, strict=False)  # a sum past 64 bits is null, and does not wrap
        return result.sort(groups) if groups else result

    def frames() -> Iterator[pl.DataFrame]:
        with ExitStack() as stack:
            results = stack.enter_context(Spill(groups))
            results.add(of_no_rows)
            # Distinct counts add up only over parts that share no value.
            values = {name: stack.enter_context(Spill([*groups, name])) for name in distinct}
            is_small = pl.lit(True)
            for group in _large_groups(inputs, groups) if quantiles else ():
                is_member = pl.all_horizontal(True, *(pl.col(name).eq_missing(group[name][0]) for name in groups))
                is_small &= ~is_member
                for name in quantiles:  # the answer takes the place of the group's values
                    answer = large_quantile(inputs.filter(is_member).select(name), measures[name].fraction)
                    results.add(group.select(*groups, pl.Series(name, [[answer]], pl.List(pl.Float64))))
            for batch in batches(inputs.with_columns(pl.when(is_small).then(name) for name in quantiles)):
                results.add(grouped(batch, others))
                for name, spill in values.items():
                    spill.add(batch.select(*groups, name).unique())
            for name, spill in values.items():
                for part in spill.parts():
                    results.add(grouped(part, {name: firsts[name]}))
            yield from map(finished, results.parts())

    return lazy_frames(frames, finished(of_no_rows).schema)


def combined_totals(results: pl.LazyFrame, groups: Sequence[str], measures: Mapping[str, Measure]) -> pl.LazyFrame:
    """One row for each group, from several `totals` of measures that add up."""
    again = {name: one if one.function in ORDERINGS else Measure("sum", name) for name, one in measures.items()}
    return totals(results, groups, again)


def _large_groups(rows: pl.LazyFrame, groups: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Each as a row with its keys."""
    if not groups:
        counts: Iterable[pl.DataFrame] = [rows.select(pl.len().alias(_ROWS)).collect(engine="streaming")]
    else:
        parts = in_parts((batch.group_by(groups).len(_ROWS) for batch in batches(rows.select(groups))), groups)
        counts = (part.group_by(groups).sum() for part in parts)
    for some in counts:
        yield from some.filter(pl.col(_ROWS) > LARGE_GROUP_ROWS).iter_slices(1)


def _steps(values: pl.Expr, measure: Measure) -> tuple[pl.Expr, pl.Expr]:
    """What is taken of some rows, and what is then taken of those results."""
    match measure.function:
        case "count":
            return (values.count() if measure.source else pl.len()).cast(pl.Int64), values.sum()
        case "count_if":
            return values.sum().cast(pl.Int64), values.sum()
        case "count_distinct":
            return values.drop_nulls().n_unique().cast(pl.Int64), values.sum()
        case "sum":
            total = pl.when(values.count() > 0).then(values.sum())  # as in SQL, no values give null, not 0
            return total, total
        case "avg":
            both = pl.struct(total=values.sum(), count=values.count().cast(pl.Int64))
            count = values.struct["count"].sum()
            return both, pl.when(count > 0).then(values.struct["total"].sum() / count)
        case "min" | "max":
            take = pl.Expr.min if measure.function == "min" else pl.Expr.max
            ranked = take(values.cast(pl.Enum(SEVERITIES), strict=False)).cast(pl.String)
            extreme = pl.coalesce(ranked, take(values)) if is_ranked(measure) else take(values)
            return extreme, extreme
        case _:  # an exact quantile needs all of its group's values
            return values.drop_nulls().cast(pl.Float64).implode(), values.explode().quantile(measure.fraction, "linear")
