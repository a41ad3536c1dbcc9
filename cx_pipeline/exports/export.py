"""An export's settings with its schema read, and the counts that one run of it reports."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from cx_pipeline.errors import SettingsError
from cx_pipeline.exports.records.assembler import Assembler, naming_setting
from cx_pipeline.exports.records.dimensions import may_need_encoding
from cx_pipeline.exports.records.from_events import restoring_empty_objects
from cx_pipeline.exports.schema.annotations import DecimalLeaf
from cx_pipeline.exports.schema.building import Schema
from cx_pipeline.exports.schema.scalars import DecimalFromDouble, ExactDecimal, UnscaledDecimal
from cx_pipeline.settings.exports import ExportSettings
from cx_pipeline.settings.section import Location, S3Connection, digest_of
from cx_pipeline.storage import open_store

_MAX_SCHEMA_CHARACTERS = 1 << 20
_OUTPUT_SETTINGS = (
    "destination",
    "state_location",
    "hive_compatible",
    "message_matcher",
    "json_objects",
    "metadata_group",
    "metadata_prefix",
    "s3_path_dimensions",
    "max_rowgroup_size",
    "max_file_size",
)


class Export:
    """`default_s3` reaches an S3 destination that has no `destination_s3`. Raises SettingsError."""

    def __init__(self, name: str, settings: ExportSettings, default_s3: S3Connection | None = None) -> None:
        self.name = name
        self.settings = settings
        connection = settings.destination_s3 or default_s3
        self.table = open_store(settings.destination, connection)
        self.state = open_store(settings.state_location, connection)
        is_inline = settings.parquet_schema is not None
        with naming_setting(f"exports.{name}.parquet_schema" if is_inline else str(settings.parquet_schema_file)):
            self._schema_text = _schema_text(settings)
            self.schema = self._read_schema(UnscaledDecimal if settings.unscaled_decimals else ExactDecimal)

    def _read_schema(self, decimal: DecimalLeaf) -> Schema:
        return Schema(
            self._schema_text,
            hive_compatible=self.settings.hive_compatible,
            decimal=decimal,
            numbers_from_text=self.settings.numbers_from_text,
        )

    @property
    def location(self) -> Location:
        return self.settings.destination

    @property
    def arrow_schema(self) -> pa.Schema:
        """The columns of the files. A partition column is among them only if the schema declares it too."""
        return pa.schema(self.schema.root.arrow_type.fields)

    @property
    def partition_columns(self) -> list[str]:
        return [dimension.name for dimension in self.settings.s3_path_dimensions]

    def digest(self) -> str:
        """A digest of the schema and of every setting that affects the output."""
        shape = [self._schema_text, *(getattr(self.settings, key) for key in _OUTPUT_SETTINGS)]
        # Each rule is named only where it applies, so that other exports keep the digest that lakes have on record.
        if any(map(may_need_encoding, self.settings.s3_path_dimensions)):
            shape.append("percent-encoded folders")
        if self.schema.has_exact_decimals:
            shape.append("exact decimals")
        if self.settings.numbers_from_text:
            shape.append("numbers from text")
        return digest_of(shape)

    def assembler(self, *, bare_records: bool = False, from_events: bool = False) -> Assembler:
        """Make one for each run. This also validates the matcher, the dimensions and the record's layout."""
        schema = self._read_schema(DecimalFromDouble) if from_events and self.schema.has_exact_decimals else self.schema
        root = restoring_empty_objects(schema.root) if from_events else schema.root
        return Assembler(self.name, self.settings, root, bare_records=bare_records)

    def notices(self) -> list[str]:
        """Warnings about settings that are valid but will surprise the table's readers."""
        columns = {name.lower() for name in self.arrow_schema.names}
        notices = []
        for name in self.partition_columns:
            if name.startswith("_"):
                notices.append(
                    f"The dimension {name} starts with _, and PyArrow skips such folders. "
                    'Read the table with ignore_prefixes=["."], or rename the dimension.'
                )
            if name.lower() in columns:
                notices.append(
                    f"The dimension {name} is also a column. Readers show the folder's value in its place, or refuse "
                    "when the types differ. Rename the dimension to keep both."
                )
        return notices


def _schema_text(settings: ExportSettings) -> str:
    text = settings.parquet_schema
    if text is None:
        try:
            with Path(str(settings.parquet_schema_file)).open(encoding="utf-8-sig") as file:
                text = file.read(_MAX_SCHEMA_CHARACTERS + 1)
        except OSError as error:
            raise SettingsError(f"{error.strerror}. Check parquet_schema_file.") from None
        except UnicodeDecodeError:
            raise SettingsError("the schema is not UTF-8 text. Save it again with the UTF-8 encoding.") from None
    if len(text) > _MAX_SCHEMA_CHARACTERS:
        raise SettingsError(f"a schema has at most {_MAX_SCHEMA_CHARACTERS:,} characters. Split the export.")
    return text


@dataclass
class ExportCounts:
    """What became of the messages. Once every file is finished, `rows_in` is the sum of the next three."""

    rows_in: int = 0
    not_matched: int = 0
    written: int = 0
    rejected: int = 0
    files: int = 0
    bytes: int = 0
    first_reject: str | None = None
    """The path and reason of the first rejected message."""
