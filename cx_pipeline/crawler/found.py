"""A table that a crawl found, and how a group of files becomes one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cx_pipeline.archive.listing import COLUMNS
from cx_pipeline.catalog.formats import IGNORES_CASE, JSON_SERDE, PARQUET
from cx_pipeline.catalog.registrar import Change
from cx_pipeline.catalog.shapes import in_lower_case
from cx_pipeline.catalog.tables import CatalogTable, delta_table, spelt_columns
from cx_pipeline.crawler.applications import Application, describe_applications
from cx_pipeline.crawler.description import UNKNOWN
from cx_pipeline.crawler.grouping import FileGroup
from cx_pipeline.crawler.names import numbered_names, renamed_keys
from cx_pipeline.crawler.structure import Structure
from cx_pipeline.lake.lake import Lake
from cx_pipeline.storage import Store

MANAGER = "crawler"


@dataclass
class FoundTable:
    table: CatalogTable
    folders: Sequence[str] = ()
    """Its partitions."""
    files: int | None = None
    """None when they were not counted."""
    notes: list[str] = field(default_factory=list)
    applications: Sequence[Application] = ()
    """For a log archive."""
    structure: Structure = field(default_factory=Structure)
    """For a log archive."""
    change: Change | None = None
    """For a crawl with a database."""

    @property
    def is_known(self) -> bool:
        return self.table.format is not UNKNOWN


def found_table(name: str, store: Store, group: FileGroup) -> FoundTable:
    description = group.description
    notes = [*description.notes, *group.notes]
    if description.format.is_delta:
        table = replace(delta_table(name, Lake(store, {}).table(name, group.path)), manager=MANAGER)
        return FoundTable(table, files=len(group.files))
    file_format, fields = description.format, description.fields
    if file_format is not PARQUET:  # Parquet's SerDe cannot read a column under another name
        fields, keys_by_name = renamed_keys(
            fields if IGNORES_CASE in file_format.serde_parameters else in_lower_case(fields)
        )
        if file_format.serde == JSON_SERDE:
            mappings = {f"mapping.{column}": key for column, key in keys_by_name.items()}
            file_format = replace(file_format, serde_parameters={**file_format.serde_parameters, **mappings})
    # Athena refuses a partition key that is also a column. Leaving the column out would shift those after it.
    wanted_keys = (key or f"partition_{level}" for level, key in enumerate(group.keys))
    keys = numbered_names(wanted_keys, taken=fields if file_format.by_position else ())
    if group.is_single_file and description.is_known:
        notes.append("Athena reads only whole folders. Move this file to its own, or join files with --table-level.")
    location = store.url_of(group.path) if group.is_single_file else store.url_of(group.path).rstrip("/") + "/"
    table = CatalogTable(name, location, file_format, spelt_columns(fields, without=keys), keys, manager=MANAGER)
    is_archive = file_format is PARQUET and set(COLUMNS.values()) <= fields.keys()
    applications, structure = describe_applications(store, group.files, notes) if is_archive else ([], Structure())
    return FoundTable(table, group.folders, len(group.files), notes, applications, structure)
