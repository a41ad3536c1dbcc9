"""`[[aggregates]]`."""

from cx_pipeline.settings.section import Section


class AggregateSettings(Section, frozen=True, kw_only=True):
    name: str


class ErrorPatternSettings(Section, frozen=True, kw_only=True):
    pass
