"""`[catalog]`."""

from cx_pipeline.settings.section import Section


class CatalogSettings(Section, frozen=True, kw_only=True):
    glue_database: str | None = None
