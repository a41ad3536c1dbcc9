"""A table of groups and measures, whether built in or from `[[aggregates]]`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from cx_pipeline.derived.fields_check import fields_check
from cx_pipeline.derived.growing import GrowingTable
from cx_pipeline.derived.measures import ADDING_UP, ORDERINGS, combined_totals, is_ranked, totals
from cx_pipeline.derived.rows import TeamRows
from cx_pipeline.derived.table import Inputs
from cx_pipeline.errors import SettingsError, did_you_mean
from cx_pipeline.fields.resolver import Resolver, is_field_column
from cx_pipeline.run_context import EVENTS
from cx_pipeline.settings.aggregates import AggregateSettings, Measure, is_column_name
from cx_pipeline.table_spec import Check

GROUP = "aggregates"
DIALECT = "-sql2"
"""Ends the digest of a table whose rows depend on how filters and measures read values. It changes with that."""


@dataclass(frozen=True, kw_only=True)
class MeasuredTable(GrowingTable):
    settings: AggregateSettings

    def transform(self, rows: TeamRows, inputs: Inputs) -> pl.LazyFrame:
        return aggregate(rows, self.settings)

    def adds_up(self, schema: Mapping[str, pl.DataType]) -> bool:
        # A classifier's whole numbers can sum past 64 bits, and that null looks like the sum of no values.
        return all(
            measure.function in ADDING_UP
            and not (measure.function == "sum" and schema[name].is_integer() and self.upstream != EVENTS)
            for name, measure in self.settings.parsed_measures.items()
        )

    @property
    def groups(self) -> list[str]:
        return [name for name, _ in self.settings.groups]

    def combined(self, results: pl.LazyFrame) -> pl.LazyFrame:
        return combined_totals(results, self.groups, self.settings.parsed_measures)


def measured_table(settings: AggregateSettings, description: str = "", checks: Sequence[Check] = ()) -> MeasuredTable:
    """Without checks of its own, a table over `events` has its fields checked."""
    sources = dict(settings.groups) | {name: measure.source for name, measure in settings.parsed_measures.items()}
    numbers = _measured_fields(settings)
    if not checks and settings.table == EVENTS:
        named = list(filter(None, sources.values()))
        checks = [fields_check(f"aggregate {settings.name}", settings.filter, named, numbers.values())]
    reads_values = settings.filter or numbers or any(map(is_ranked, settings.parsed_measures.values()))
    return MeasuredTable(
        name=settings.name,
        description=description or _describe(settings),
        group=GROUP,
        digest=settings.digest() + (DIALECT if reads_values else ""),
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


def _is_field(source: str, settings: AggregateSettings) -> bool:
    return settings.table == EVENTS and (not is_column_name(source) or is_field_column(source))


def _measured_fields(settings: AggregateSettings) -> dict[str, str]:
    """The measures that take a field's numbers, each with its field."""
    return {
        name: measure.source
        for name, measure in settings.parsed_measures.items()
        if measure.source and measure.function not in _COUNTS and _is_field(measure.source, settings)
    }


def aggregate(selection: TeamRows, settings: AggregateSettings) -> pl.LazyFrame:
    rows, numbers = selection.rows, _measured_fields(settings)
    sources = _Sources(rows.collect_schema(), selection.resolver, settings)
    if settings.filter or numbers:
        # These import DuckDB, which the built-in tables do without.
        from cx_pipeline.derived.computed import filtered
        from cx_pipeline.fields.dialect.values import path_value

        sql = {}
        for source in numbers.values():
            path = sources.path(source)
            sql[f"number of {source}"] = path_value(selection.resolver, path).read("double") if path else "NULL"
        rows = filtered(selection, settings.filter, f"aggregate {settings.name}", sql)
    groups = {name: sources.read(source) for name, source in settings.groups}
    measures = settings.parsed_measures
    measured = {
        name: pl.col(f"number of {measure.source}") if name in numbers else sources.measured(measure)
        for name, measure in measures.items()
        if measure.source
    }
    return totals(rows.with_columns(**groups, **measured), list(groups), measures)


class _Sources:
    def __init__(self, schema: pl.Schema, resolver: Resolver, settings: AggregateSettings) -> None:
        self._schema = schema
        self._resolver = resolver
        self._settings = settings

    def path(self, source: str) -> str | None:
        """A column's name stands for its whole field. None when no event has brought that column yet."""
        if not is_column_name(source):
            return source
        field = self._resolver.columns.by_name.get(source)
        return field.path if field else None

    def read(self, source: str) -> pl.Expr:
        """A field's kind depends on the data, so it is read as text."""
        if _is_field(source, self._settings):
            return self._resolver.text(path) if (path := self.path(source)) else pl.lit(None, pl.String)
        if self._dtype(source).is_nested():
            raise self._refusal(f"cannot use {source}, which holds no single value. Name a field by its path.")
        return pl.col(source)

    def measured(self, measure: Measure) -> pl.Expr:
        source = str(measure.source)
        values = self.read(source)
        if measure.function in (*_COUNTS, *ORDERINGS):
            return values
        dtype = self._dtype(source)
        if not (dtype.is_numeric() or dtype == pl.Boolean):
            raise self._refusal(f"cannot take the {measure.function} of {source}, which is {dtype}. Name a number.")
        is_exact = measure.function == "sum" and not dtype.is_float()
        return values.cast(pl.Int128 if is_exact else pl.Float64)

    def _dtype(self, column: str) -> pl.DataType:
        if column not in self._schema:
            raise self._refusal(
                f"names no column of {self._settings.table}: {column}.{did_you_mean(column, self._schema)}"
            )
        return self._schema[column]

    def _refusal(self, problem: str) -> SettingsError:
        return SettingsError(f"The aggregate {self._settings.name} {problem}")
