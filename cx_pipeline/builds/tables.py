"""The derived tables that one set of settings asks for."""

from cx_pipeline.builds.aggregates import aggregate_tables
from cx_pipeline.builds.derivation import Derivation
from cx_pipeline.settings.model import Settings


def derivations(settings: Settings) -> list[Derivation]:
    """Each comes after its upstream table. Grok and the partitioner load only when used: every query passes here."""
    tables: list[Derivation] = []
    if settings.classifiers:
        from cx_pipeline.builds.classifiers import classifier_table

        tables += map(classifier_table, settings.classifiers)
    tables += aggregate_tables(settings)
    if settings.exports:
        from cx_pipeline.builds.exports import export_tables

        tables += export_tables(settings)
    return tables
