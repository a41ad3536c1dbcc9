"""`[[crawls]]`."""

from cx_pipeline.settings.section import Section


class CrawlSettings(Section, frozen=True, kw_only=True):
    name: str
