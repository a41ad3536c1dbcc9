"""A table of groups and measures, whether built in or from `[[aggregates]]`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from cx_pipeline.derived.table import DerivedTable, Inputs
from cx_pipeline.errors import SettingsError, did_you_mean
from cx_pipeline.fields.filters import filtered
from cx_pipeline.fields.resolver import Resolver, is_field_column
from cx_pipeline.lake.read import Selection
from cx_pipeline.settings.aggregates import AggregateSettings, Measure, is_column_name
from cx_pipeline.table_spec import Check

GROUP = "aggregates"


@dataclass(frozen=True, kw_only=True)
class MeasuredTable(DerivedTable):
    settings: AggregateSettings

    def transform(self, rows: Selection, inputs: Inputs) -> pl.LazyFrame:
        return aggregate(
            filtered(rows.rows, rows.resolver, self.settings.filter, f"aggregate {self.name}"),
            rows.resolver,
            self.settings,
        )


def measured_table(settings: AggregateSettings, description: str = "", checks: Sequence[Check] = ()) -> MeasuredTable:
    sources = dict(settings.groups) | {name: measure.source for name, measure in settings.parsed_measures.items()}
    return MeasuredTable(
        name=settings.name,
        description=description or _describe(settings),
        group=GROUP,
        digest=settings.digest(),
        upstream=settings.table,
        lineage={name: [source] for name, source in sources.items() if source},
        checks=checks,
        preview_order=list(settings.measures)[:1],
        settings=settings,
    )


def _describe(settings: AggregateSettings) -> str:
    groups = " and ".join(f"`{source}`" for _, source in settings.groups) or "team"
    measures = ", ".join(f"`{measure}`" for measure in settings.measures.values())
    condition = f" where `{settings.filter}`" if settings.filter else ""
    return f"One row for each {groups} in the hour: {measures} over `{settings.table}`{condition}."


_COUNTS = ("count", "count_distinct")
_ORDERINGS = ("min", "max")
_FUNCTIONS: dict[str, Callable[[pl.Expr, float], pl.Expr]] = {
    "count": lambda values, _: values.count().cast(pl.Int64),
    "count_distinct": lambda values, _: values.drop_nulls().n_unique().cast(pl.Int64),
    "sum": lambda values, _: pl.when(values.count() > 0).then(values.sum()),  # as in SQL, no values give null, not 0
    "avg": lambda values, _: values.mean(),
    "min": lambda values, _: values.min(),
    "max": lambda values, _: values.max(),
    "median": lambda values, fraction: values.quantile(fraction, "linear"),
    "quantile": lambda values, fraction: values.quantile(fraction, "linear"),
}


def aggregate(rows: pl.LazyFrame, resolver: Resolver, settings: AggregateSettings) -> pl.LazyFrame:
    sources = _Sources(rows.collect_schema(), resolver, settings)
    groups = {name: sources.read(source, as_number=False) for name, source in settings.groups}
    measures = settings.parsed_measures
    measured = {name: sources.measured(measure) for name, measure in measures.items() if measure.source}
    results = {
        name: _FUNCTIONS[measure.function](pl.col(name), measure.fraction)
        if measure.source
        else pl.len().cast(pl.Int64)
        for name, measure in measures.items()
    }
    inputs = rows.with_columns(**groups, **measured)
    totals = inputs.group_by(*groups).agg(**results).sort(*groups) if groups else inputs.select(**results)
    return totals.cast({pl.Int128: pl.Int64}, strict=False)  # a sum past 64 bits is null, where it would wrap around


class _Sources:
    def __init__(self, schema: pl.Schema, resolver: Resolver, settings: AggregateSettings) -> None:
        self._schema = schema
        self._resolver = resolver
        self._settings = settings

    def read(self, source: str, *, as_number: bool) -> pl.Expr:
        """A field's kind depends on the data, so it is read as text or as a double, even by its column's name."""
        if not self._is_field(source):
            if self._dtype(source).is_nested():
                raise self._refusal(f"cannot use {source}, which holds no single value. Name a field by its path.")
            return pl.col(source)
        path = self._resolver.path_of(source) if is_column_name(source) else source
        if path is None:  # no event has brought that column yet
            return pl.lit(None, pl.Float64 if as_number else pl.String)
        return self._resolver.number(path) if as_number else self._resolver.text(path)

    def measured(self, measure: Measure) -> pl.Expr:
        source = str(measure.source)
        values = self.read(source, as_number=measure.function not in _COUNTS)
        if self._is_field(source) or measure.function in (*_COUNTS, *_ORDERINGS):
            return values
        dtype = self._dtype(source)
        if not (dtype.is_numeric() or dtype == pl.Boolean):
            raise self._refusal(f"cannot take the {measure.function} of {source}, which is {dtype}. Name a number.")
        is_exact = measure.function == "sum" and not dtype.is_float()
        return values.cast(pl.Int128 if is_exact else pl.Float64)

    def _is_field(self, source: str) -> bool:
        return self._settings.table == "events" and (not is_column_name(source) or is_field_column(source))

    def _dtype(self, column: str) -> pl.DataType:
        if column not in self._schema:
            raise self._refusal(
                f"names no column of {self._settings.table}: {column}.{did_you_mean(column, self._schema)}"
            )
        return self._schema[column]

    def _refusal(self, problem: str) -> SettingsError:
        return SettingsError(f"The aggregate {self._settings.name} {problem}")
