"""`[exports.NAME]`: a schema-bound, hive-partitioned Parquet extract."""

from cx_pipeline.settings.section import Location, Section


class ExportSettings(Section, frozen=True, kw_only=True):
    destination: Location
    batch_dir: Location
