"""What a table is to Athena, and the definitions of the archive's and the lake's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

import pyarrow as pa

from cx_pipeline.archive.listing import COLUMNS, Archive
from cx_pipeline.catalog.formats import PARQUET, FileFormat, delta_format
from cx_pipeline.catalog.shapes import Shape, fields_of, spell
from cx_pipeline.fields.names import hive_name
from cx_pipeline.hours import Hour
from cx_pipeline.lake.table import HOURLY, Table

MANAGED_BY = "cx_pipeline.managed_by"
"""The parameter that marks a table as ours. Its value tells the catalog's tables from the crawler's."""
PROJECTION_ENABLED = "projection.enabled"

# Athena reads a Delta table's columns from its log. This is what AWS says to give Glue in their place.
_UNBUILT_COLUMNS = {"col": "array<string>"}


@dataclass(frozen=True)
class CatalogTable:
    name: str
    location: str
    format: FileFormat
    columns: Mapping[str, str]
    """Each name's Glue type, without the partition keys."""
    partition_keys: Sequence[str] = ()
    """All are strings."""
    parameters: Mapping[str, str] = field(default_factory=dict)
    manager: str = "catalog"

    @property
    def all_parameters(self) -> dict[str, str]:
        own = {"classification": self.format.classification, MANAGED_BY: self.manager}
        return {**own, **self.format.table_parameters, **self.parameters}

    @property
    def is_unbuilt(self) -> bool:
        return self.columns is _UNBUILT_COLUMNS

    def partition_location(self, folder: str) -> str:
        return f"{self.location.rstrip('/')}/{folder}/"


def partition_values(folder: str) -> tuple[str, ...]:
    """Of a folder such as `dt=2026-03-28/hr=08` or `2026/03`. Writers percent-encode what follows `=`."""
    return tuple(unquote(part.partition("=")[2]) if "=" in part else part for part in folder.split("/"))


def spelt_columns(fields: Mapping[str, Shape], without: Iterable[str] = ()) -> dict[str, str]:
    left_out = set(without)
    return {name: spell(shape) for name, shape in fields.items() if name not in left_out}


def raw_table(name: str, archive: Archive) -> CatalogTable:
    columns = dict.fromkeys(sorted(COLUMNS.values()), "string")
    return CatalogTable(name, archive.store.url.rstrip("/") + "/", PARQUET, columns, HOURLY)


def with_projection(raw: CatalogTable, archive: Archive) -> CatalogTable:
    """Athena then works the partitions out, and ignores those that are registered."""
    parameters = {
        PROJECTION_ENABLED: "true",
        "projection.team_id.type": "enum",
        "projection.team_id.values": ",".join(archive.teams),
        "projection.dt.type": "date",
        "projection.dt.format": "yyyy-MM-dd",
        "projection.dt.range": f"{min(archive.days(), default=Hour.running().day)},NOW+1DAYS",
        "projection.dt.interval": "1",
        "projection.dt.interval.unit": "DAYS",
        "projection.hr.type": "integer",
        "projection.hr.range": "0,23",
        "projection.hr.digits": "2",  # without it, the hours before 10 are silently empty
        "storage.location.template": raw.partition_location("/".join(f"{key}=${{{key}}}" for key in HOURLY)),
    }
    return replace(raw, parameters=parameters)


def delta_table(name: str, table: Table) -> CatalogTable:
    """Its partitions are in its log, so to Glue they are columns like any other."""
    snapshot = table.open()
    columns = spelt_columns(fields_of(pa.schema(snapshot.delta_schema.to_arrow()))) if snapshot else _UNBUILT_COLUMNS
    return CatalogTable(name, table.store.url, delta_format(table.store.url), columns)


def parquet_table(name: str, location: str, schema: pa.Schema, dimensions: Sequence[str]) -> CatalogTable:
    keys = [hive_name(dimension.lower()) for dimension in dimensions]
    return CatalogTable(name, f"{location}/", PARQUET, spelt_columns(fields_of(schema), without=keys), keys)
