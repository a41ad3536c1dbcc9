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
from cx_pipeline.settings.aggregates import AggregateSettings, Measure, is_column_name, is_expression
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
        # Whole numbers other than sizes can sum past 64 bits, and that null looks like the sum of no values.
        return all(
            measure.function in ADDING_UP
            and not (measure.function == "sum" and schema[name].is_integer() and measure.source != "payload_bytes")
            for name, measure in self.settings.parsed_measures.items()
        )

    @property
    def groups(self) -> list[str]:
        return [name for name, _ in self.settings.groups]

    def combined(self, results: pl.LazyFrame) -> pl.LazyFrame:
        return combined_totals(results, self.groups, self.settings.parsed_measures)


def measured_table(
    settings: AggregateSettings, description: str = "", checks: Sequence[Check] = (), *, has_fields: bool = True
) -> MeasuredTable:
    """Without checks of its own, a table whose upstream `has_fields` has those checked."""
    sources = dict(settings.groups) | {name: measure.source for name, measure in settings.parsed_measures.items()}
    numbers = _measured_fields(settings, has_fields)
    if not checks and has_fields:
        named = list(filter(None, sources.values()))
        checks = [fields_check(f"aggregate {settings.name}", settings.filter, named, numbers.values(), settings.table)]
    reads_values = settings.filter or numbers or any(map(is_ranked, settings.parsed_measures.values()))
    return MeasuredTable(
        name=settings.name,
        description=description or _describe(settings),
        group=GROUP,
        digest=settings.digest() + (DIALECT if reads_values else ""),
        upstream=settings.table,
        lineage={name: [source] for name, source in sources.items() if source and not is_expression(source)},
        columns={name: f"The value of `{source}` that the group's rows share." for name, source in settings.groups}
        | {name: f"`{text}` over the group's rows." for name, text in settings.measures.items()}
        | ({"time": "The start of the interval."} if settings.every else {}),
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


def _is_field(source: str, has_fields: bool) -> bool:
    return has_fields and not is_expression(source) and (not is_column_name(source) or is_field_column(source))


def _measured_fields(settings: AggregateSettings, has_fields: bool) -> dict[str, str]:
    """The measures that take a field's numbers, each with its field."""
    return {
        name: measure.source
        for name, measure in settings.parsed_measures.items()
        if measure.source and measure.function not in (*_COUNTS, "count_if") and _is_field(measure.source, has_fields)
    }


def aggregate(selection: TeamRows, settings: AggregateSettings) -> pl.LazyFrame:
    measures, has_fields = settings.parsed_measures, selection.snapshot.has_fields
    names = [*(source for _, source in settings.groups), *(measure.source for measure in measures.values())]
    rows, numbers = selection.rows_with(names), _measured_fields(settings, has_fields)
    # For each column that DuckDB works out: its place in the settings, its SQL, and what a field alone is read as.
    wanted: dict[str, tuple[str, str, str | None]] = {
        name: ("group", source, None) for name, source in settings.groups if is_expression(source)
    }
    wanted |= {
        name: ("measure", source, "boolean" if function == "count_if" else None if function in _COUNTS else "double")
        for name, (function, source, _) in measures.items()
        if source and (function == "count_if" or is_expression(source))
    }
    if settings.filter or numbers or wanted:
        # These import DuckDB, which the built-in tables do without.
        from cx_pipeline.derived.computed import expression_of, filtered
        from cx_pipeline.fields.dialect.values import path_value

        more: dict[str, tuple[str, pl.DataType]] = {}
        for name, source in numbers.items():
            path = _path(source, selection.resolver)
            more[_computed(name)] = (
                path_value(selection.resolver, path).read("double") if path else "NULL",
                pl.Float64(),
            )
        for name, (place, sql, kind) in wanted.items():
            compiled = expression_of(selection, sql, kind, f"The {place} {name} of aggregate {settings.name}")
            more[_computed(name)] = compiled.sql, pl.Boolean() if kind == "boolean" else compiled.dtype
        rows = filtered(selection, settings.filter, f"aggregate {settings.name}", more, names)
    sources = _Sources(rows.collect_schema(), selection.resolver, settings, has_fields)
    groups = {name: sources.read(name, source) for name, source in settings.groups}
    if settings.every:
        groups["time"] = groups["time"].dt.truncate(settings.every)
    measured = {name: sources.measured(name, measure) for name, measure in measures.items() if measure.source}
    return totals(rows.with_columns(**groups, **measured), list(groups), measures)


def _computed(name: str) -> str:
    return f"computed for {name}"


def _path(source: str, resolver: Resolver) -> str | None:
    """A column's name stands for its whole field. None when no event has brought that column yet."""
    if not is_column_name(source):
        return source
    field = resolver.columns.by_name.get(source)
    return field.path if field else None


class _Sources:
    def __init__(self, schema: pl.Schema, resolver: Resolver, settings: AggregateSettings, has_fields: bool) -> None:
        self._schema = schema
        self._resolver = resolver
        self._settings = settings
        self._has_fields = has_fields

    def read(self, name: str, source: str) -> pl.Expr:
        """A field's kind depends on the data, so it is read as text."""
        column = self._column(name, source)
        if column == source and _is_field(source, self._has_fields):
            return self._resolver.text(path) if (path := _path(source, self._resolver)) else pl.lit(None, pl.String)
        if self._dtype(column).is_nested():
            raise self._refusal(f"cannot use {source}, which holds no single value. Name a field by its path.")
        return pl.col(column)

    def measured(self, name: str, measure: Measure) -> pl.Expr:
        source = str(measure.source)
        values = self.read(name, source)
        if measure.function in (*_COUNTS, "count_if", *ORDERINGS):
            return values
        dtype = self._dtype(self._column(name, source))
        if not (dtype.is_numeric() or dtype == pl.Boolean):
            raise self._refusal(f"cannot take the {measure.function} of {source}, which is {dtype}. Name a number.")
        is_exact = measure.function == "sum" and not dtype.is_float()
        return values.cast(pl.Int128 if is_exact else pl.Float64)

    def _column(self, name: str, source: str) -> str:
        return _computed(name) if _computed(name) in self._schema else source

    def _dtype(self, column: str) -> pl.DataType:
        if column not in self._schema:
            hint = did_you_mean(column, [*self._schema, *self._resolver.named])
            raise self._refusal(f"names no column of {self._settings.table}: {column}.{hint}")
        return self._schema[column]

    def _refusal(self, problem: str) -> SettingsError:
        return SettingsError(f"The aggregate {self._settings.name} {problem}")
