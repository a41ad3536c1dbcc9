"""`[exports.NAME]`: a schema-bound, hive-partitioned Parquet extract."""

import re
from collections import Counter
from typing import Annotated, Any

from msgspec import Meta

from cx_pipeline.settings.section import Location, Retention, S3Connection, Section

_DIMENSION_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0, le=1e12)]


class DimensionSettings(Section, frozen=True, kw_only=True):
    """One level of `name=value` folders."""

    name: str
    source: str | tuple[str, ...]
    """A message header or `Fields[x]`; or, as a list, a path in the assembled record."""
    dateformat: str | None = None
    scaling_factor: Positive = 1e-9
    """Times the value, gives seconds since the epoch."""

    def __post_init__(self) -> None:
        if not _DIMENSION_NAME.fullmatch(self.name):
            raise ValueError(
                f"{self.name!r} cannot name a dimension. Use up to 100 ASCII letters, digits, _, . and -, "
                "starting with none of the last two"
            )
        if not self.source:
            raise ValueError('source is empty. Give a header, "Fields[name]" or a record path such as ["os", "name"]')


class ExportSettings(Section, frozen=True, kw_only=True):
    destination: Location
    destination_s3: S3Connection | None = None
    """Unset: `lake_s3`."""
    state_dir: Location | None = None
    """Unset: beside the destination. Read it as `state_location`."""
    batch_dir: Location | None = None
    """Only `cx-pipeline partition` needs one."""
    hourly: bool | None = None
    """Whether `events` feeds it. Unset: yes, unless it has a `batch_dir` and no event could fill its records."""
    retention: Retention | None = None
    """Of the hours that `events` fed it. Unset: the lake's."""

    parquet_schema: str | None = None
    parquet_schema_file: Location | None = None
    hive_compatible: bool = False
    numbers_from_text: bool = False
    unscaled_decimals: bool = False
    """Mozilla's reading: 12345 in DECIMAL(5,2) is 123.45."""

    message_matcher: str = "TRUE"
    json_objects: tuple[str | dict[str, Any], ...] = ()
    metadata_group: str | None = None
    metadata_prefix: str | None = None
    s3_path_dimensions: tuple[DimensionSettings, ...]
    max_dimension_values: Count = 4000

    max_writers: Annotated[int, Meta(ge=0)] = 100
    max_rowgroup_size: Count = 10_000
    max_file_size: Count = 300 << 20
    max_file_age: Positive = 3600
    ticker_interval: Positive = 60
    max_reject_rate: Annotated[float, Meta(ge=0, le=1)] = 0.01

    # Settings of Mozilla's host program, accepted so that a configuration carries over key by key.
    filename: str | None = None
    preserve_data: bool = False

    def __post_init__(self) -> None:
        if self.parquet_schema is None and self.parquet_schema_file is None:
            raise ValueError("the export has no schema. Set parquet_schema or parquet_schema_file")
        if any(not isinstance(entry, str) for entry in self.json_objects[1:]):
            raise ValueError('only the first of json_objects may be a table. Write the others as "Fields[name]"')
        names = Counter(dimension.name.lower() for dimension in self.s3_path_dimensions)
        if repeated := [name for name, uses in names.items() if uses > 1]:
            raise ValueError(
                f"s3_path_dimensions has the dimension {repeated[0]!r} twice, and a table cannot have two "
                "partition columns of one name. Keep one, or rename the other"
            )
        self._check_locations()

    def _check_locations(self) -> None:
        for key, location in (("batch_dir", self.batch_dir), ("parquet_schema_file", self.parquet_schema_file)):
            if location and location.is_s3:
                raise ValueError(f"{key} cannot be on S3. Give a local path")
        for key, location in (("batch_dir", self.batch_dir), ("state_dir", self.state_dir)):
            if location and f"{location}/".startswith(f"{self.destination}/"):
                raise ValueError(f"{key} lies in the destination, where readers would take its files for data. Move it")

    @property
    def is_surely_hourly(self) -> bool:
        """False also where only the schema can tell."""
        return (not self.batch_dir or self.json_objects == ("Payload",)) if self.hourly is None else self.hourly

    @property
    def state_location(self) -> Location:
        """Holds the rejects and each hour's list of files. Outside the table, since rejects are whole messages."""
        is_whole_bucket = self.destination.is_s3 and self.destination.count("/") == 2
        return self.state_dir or Location(self.destination + ("/_state" if is_whole_bucket else "_state"))
