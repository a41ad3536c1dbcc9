"""Exports."""

from cx_pipeline.builds.derivation import Derivation
from cx_pipeline.settings.model import Settings


def export_tables(settings: Settings) -> list[Derivation]:
    return []
