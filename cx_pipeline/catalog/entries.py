"""Tables and partitions in the form of Glue's API."""

from collections.abc import Mapping
from typing import Any

from cx_pipeline.catalog.glue import Entry, Values
from cx_pipeline.catalog.tables import CatalogTable


def table_entry(table: CatalogTable, known: Entry) -> Entry:
    """The table laid over its `known` entry, so that comments and parameters that people added stay."""
    storage, file_format = known.get("StorageDescriptor", {}), table.format
    columns = {column["Name"]: column for column in (*storage.get("Columns", ()), *known.get("PartitionKeys", ()))}
    serde = storage.get("SerdeInfo", {})
    if serde.get("SerializationLibrary") != file_format.serde:
        serde = {"SerializationLibrary": file_format.serde} if file_format.serde else {}

    def described(types: Mapping[str, str]) -> list[Entry]:
        return [columns.get(name, {}) | {"Name": name, "Type": glue_type} for name, glue_type in types.items()]

    return known | {
        "Name": table.name,
        "TableType": "EXTERNAL_TABLE",
        "Parameters": {**known.get("Parameters", {}), "EXTERNAL": "TRUE", **table.all_parameters},
        "PartitionKeys": described(dict.fromkeys(table.partition_keys, "string")),
        "StorageDescriptor": {
            "Compressed": False,
            "NumberOfBuckets": -1,
            "StoredAsSubDirectories": False,
            **storage,
            "Columns": described(table.columns),
            "Location": table.location,
            "InputFormat": file_format.input_format,
            "OutputFormat": file_format.output_format,
            "SerdeInfo": serde | {"Parameters": {**serde.get("Parameters", {}), **file_format.serde_parameters}},
        },
    }


def partition_entry(table: Entry, values: Values, location: str, known: Entry) -> Entry:
    """A partition has its own copy of the table's columns and SerDe, and Athena reads its files by that copy."""
    storage = table["StorageDescriptor"] | {"Location": location}
    return {"Values": list(values), "StorageDescriptor": storage, "Parameters": known.get("Parameters", {})}


def column_types(entry: Entry) -> dict[str, str]:
    columns = entry.get("StorageDescriptor", {}).get("Columns", ())
    return {column["Name"]: column.get("Type", "string") for column in columns}


def location_of(entry: Entry) -> str:
    return str(entry.get("StorageDescriptor", {}).get("Location", ""))


def reads_alike(one: Entry, other: Entry) -> bool:
    serdes = [entry.get("StorageDescriptor", {}).get("SerdeInfo", {}) for entry in (one, other)]
    return list(column_types(one).items()) == list(column_types(other).items()) and is_same(*serdes)


def is_same(one: Entry, other: Entry) -> bool:
    """Glue may leave out what is empty, or fill it in."""
    return bool(_without_empties(one) == _without_empties(other))


def _without_empties(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: kept for key, member in value.items() if (kept := _without_empties(member))}
