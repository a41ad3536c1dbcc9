"""The tables that one set of settings asks for, besides `events`."""

from dataclasses import replace

from cx_pipeline.derived.built_in import COUNTING_TABLES, aggregate_tables
from cx_pipeline.derived.table import DownstreamTable
from cx_pipeline.settings.model import Settings


def downstream_tables(settings: Settings) -> list[DownstreamTable]:
    """Each comes after its upstream table. Grok and the exports load only when used, since every query passes here."""
    tables: list[DownstreamTable] = []
    if settings.classifiers:
        from cx_pipeline.derived.classifiers import classifier_table

        tables += map(classifier_table, settings.classifiers)
    tables += aggregate_tables(settings)
    if settings.exports:
        from cx_pipeline.exports.table import export_tables

        tables += export_tables(settings)
    own = dict.fromkeys(COUNTING_TABLES, settings.counts_retention)
    own |= {aggregate.name: aggregate.retention for aggregate in settings.aggregates}
    own |= {name: export.retention for name, export in settings.exports.items()}
    return [
        replace(
            table,
            retention=own.get(table.name) or settings.retention,
            upstream_retention=own.get(table.upstream) or settings.retention,
        )
        for table in tables
    ]
