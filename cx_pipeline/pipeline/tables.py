"""The derived tables that one set of settings asks for."""

from cx_pipeline.derived.built_in import aggregate_tables
from cx_pipeline.derived.table import DerivedTable
from cx_pipeline.settings.model import Settings


def derivations(settings: Settings) -> list[DerivedTable]:
    """Each comes after its upstream table. Grok and the partitioner load only when used: every query passes here."""
    tables: list[DerivedTable] = []
    if settings.classifiers:
        from cx_pipeline.derived.classifiers import classifier_table

        tables += map(classifier_table, settings.classifiers)
    tables += aggregate_tables(settings)
    if settings.exports:
        from cx_pipeline.exports.table import export_tables

        tables += export_tables(settings)
    return tables
