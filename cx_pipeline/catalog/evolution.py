"""The rules for updating a table that Glue already has."""

from dataclasses import replace

from cx_pipeline.catalog.entries import column_types, location_of
from cx_pipeline.catalog.formats import QUOTED_CSV_SERDE
from cx_pipeline.catalog.glue import CatalogError, Entry
from cx_pipeline.catalog.shapes import extended, parse, spell, widened
from cx_pipeline.catalog.tables import MANAGED_BY, CatalogTable


def is_ours(table: CatalogTable, known: Entry) -> bool:
    return bool(known.get("Parameters", {}).get(MANAGED_BY) == table.manager)


def is_at_same_place(table: CatalogTable, known: Entry) -> bool:
    return location_of(known).rstrip("/") == table.location.rstrip("/")


def check_may_update(table: CatalogTable, known: Entry) -> None:
    keys = [key["Name"] for key in known.get("PartitionKeys", ())]
    if not is_ours(table, known):
        problem = f"was not made by cx_pipeline's {table.manager}"
    elif not is_at_same_place(table, known):
        problem = f"describes {location_of(known)}, not {table.location}"
    elif keys != list(table.partition_keys):
        problem = f"has the partition keys ({', '.join(keys)}), not ({', '.join(table.partition_keys)})"
    else:
        return
    raise CatalogError(
        f"The Glue table {table.name} {problem}, so it was left alone. "
        "Drop it, or choose another database or a table prefix."
    )


def only_adding(table: CatalogTable, known: Entry) -> tuple[CatalogTable, list[str]]:
    """The known columns in their order and with their types, then the new ones; and a note for each mismatch."""
    types = column_types(known)
    moved = table.format.by_position and any(old != new for old, new in zip(types, table.columns, strict=False))
    if moved or known["Parameters"].get("classification") != table.format.classification:
        raise CatalogError(
            f"The files of {table.name} now have another {'order of columns' if moved else 'format'}, so the Glue "
            "table was left alone. Crawl with --prune to replace its columns."
        )
    if known["StorageDescriptor"].get("SerdeInfo", {}).get("SerializationLibrary") == QUOTED_CSV_SERDE:
        table = _expecting_quotes(table)
    notes = []
    for name, found in table.columns.items():
        shape = extended(parse(types.get(name, found)), parse(found))
        types[name] = spell(shape)
        if widened(shape, parse(found)) != shape:
            notes.append(f"The column {name} stays {types[name]}, though the files hold {found}; --prune retypes it.")
    return replace(table, columns=types), notes


def _expecting_quotes(table: CatalogTable) -> CatalogTable:
    """Keeps the SerDe for quoted values: an earlier crawl saw quotes, even though this sample has none."""
    if table.format.serde == QUOTED_CSV_SERDE:
        return table
    separator = {"separatorChar": table.format.table_parameters.get("delimiter", ",")}
    return replace(table, format=replace(table.format, serde=QUOTED_CSV_SERDE, serde_parameters=separator))
