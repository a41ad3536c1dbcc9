"""A table of groups and measures, whether built in or from `[[aggregates]]`."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from cx_pipeline.aggregates.measures import aggregate
from cx_pipeline.builds.derivation import Derivation, Inputs
from cx_pipeline.builds.filters import filtered
from cx_pipeline.builds.findings import Check
from cx_pipeline.builds.selection import Selection
from cx_pipeline.settings.aggregates import AggregateSettings

GROUP = "aggregates"


@dataclass(frozen=True, kw_only=True)
class MeasuredTable(Derivation):
    settings: AggregateSettings

    def transform(self, rows: Selection, inputs: Inputs) -> pl.LazyFrame:
        return aggregate(filtered(rows, self.settings.filter, f"aggregate {self.name}"), rows.resolver, self.settings)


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
