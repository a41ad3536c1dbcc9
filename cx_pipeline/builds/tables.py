"""The derived tables that one set of settings asks for."""

from cx_pipeline.builds.aggregates import aggregate_tables
from cx_pipeline.builds.classifiers import classifier_table
from cx_pipeline.builds.derivation import Derivation
from cx_pipeline.builds.exports import export_tables
from cx_pipeline.settings.model import Settings


def derivations(settings: Settings) -> list[Derivation]:
    """Each comes after its upstream table."""
    return [*map(classifier_table, settings.classifiers), *aggregate_tables(settings), *export_tables(settings)]
