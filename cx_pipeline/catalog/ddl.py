"""Athena's DDL, which is Hive's and quotes differently from its queries."""

import re
from collections.abc import Iterator, Mapping, Sequence

from cx_pipeline.catalog.tables import CatalogTable, partition_values
from cx_pipeline.plain_text import hive_identifier, hive_string

_PARTITIONS_IN_A_STATEMENT = 100  # well within the 262,144 bytes of a query
_STRUCT_MEMBER = re.compile(r"(?<=[<,])\w+(?=:)")


def create_database(database: str) -> str:
    return f"CREATE DATABASE IF NOT EXISTS {hive_identifier(database)};"


def create_table(table: CatalogTable, database: str | None) -> str:
    start = f"CREATE EXTERNAL TABLE IF NOT EXISTS {_table_name(table, database)}"
    location = f"LOCATION {hive_string(table.location)}"
    if table.format.is_delta:  # Athena takes the rest from the log, and refuses to be told more
        return f"{start}\n{location}\nTBLPROPERTIES ('table_type' = 'DELTA');"
    columns = [f"{hive_identifier(name)} {_type(glue_type)}" for name, glue_type in table.columns.items()]
    keys = ", ".join(f"{hive_identifier(key)} string" for key in table.partition_keys)
    lines = [
        f"{start} {_listed(columns)}",
        *([f"PARTITIONED BY ({keys})"] if keys else []),
        f"ROW FORMAT SERDE {hive_string(table.format.serde)}",
        f"STORED AS INPUTFORMAT {hive_string(table.format.input_format)}",
        f"OUTPUTFORMAT {hive_string(table.format.output_format)}",
        location,
        f"TBLPROPERTIES {_properties(table.all_parameters)};",
    ]
    return "\n".join(lines)


def add_partitions(table: CatalogTable, database: str | None, folders: Sequence[str]) -> Iterator[str]:
    def clause(folder: str) -> str:
        pairs = zip(table.partition_keys, partition_values(folder), strict=True)
        values = ", ".join(f"{hive_identifier(key)} = {hive_string(value)}" for key, value in pairs)
        return f"\n  PARTITION ({values}) LOCATION {hive_string(table.partition_location(folder))}"

    for start in range(0, len(folders), _PARTITIONS_IN_A_STATEMENT):
        clauses = "".join(map(clause, folders[start : start + _PARTITIONS_IN_A_STATEMENT]))
        yield f"ALTER TABLE {_table_name(table, database)} ADD IF NOT EXISTS{clauses};"


def _table_name(table: CatalogTable, database: str | None) -> str:
    return f"{hive_identifier(database)}.{hive_identifier(table.name)}" if database else hive_identifier(table.name)


def _type(glue_type: str) -> str:
    """A struct's member may be named like a keyword."""
    return _STRUCT_MEMBER.sub(lambda member: hive_identifier(member[0]), glue_type)


def _properties(properties: Mapping[str, str]) -> str:
    return _listed([f"{hive_string(key)} = {hive_string(value)}" for key, value in properties.items()])


def _listed(items: Sequence[str]) -> str:
    return "(\n  " + ",\n  ".join(items) + "\n)"
