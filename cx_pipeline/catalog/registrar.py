"""Makes Glue's entry for a table and its partitions match what is in storage, and reports what changed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import unquote

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from cx_pipeline.catalog.entries import column_types, is_same, location_of, partition_entry, reads_alike, table_entry
from cx_pipeline.catalog.evolution import check_may_update, is_at_same_place, is_ours, only_adding
from cx_pipeline.catalog.glue import BACK_OFF, CatalogError, Entry, GlueDatabase, TableChangedError
from cx_pipeline.catalog.tables import CatalogTable, partition_values
from cx_pipeline.errors import CxError


@dataclass
class Change:
    """What registering a table did, or would do."""

    table: str
    action: Literal["create", "update", "none", "skip", "fail"] = "none"
    columns_added: list[str] = field(default_factory=list)
    columns_changed: list[str] = field(default_factory=list)
    columns_removed: list[str] = field(default_factory=list)
    partitions_added: int = 0
    partitions_updated: int = 0
    partitions_removed: int = 0
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        details = {
            "add columns": "" if self.action == "create" else ", ".join(self.columns_added),
            "change columns": ", ".join(self.columns_changed),
            "remove columns": ", ".join(self.columns_removed),
            "add partitions": self.partitions_added,
            "update partitions": self.partitions_updated,
            "remove partitions": self.partitions_removed,
        }
        action = "no change to" if self.action == "none" else self.action
        summary = "; ".join([f"{action} {self.table}", *(f"{what}: {it}" for what, it in details.items() if it)])
        return " ".join([f"{summary}.", *self.notes])


def raise_failures(changes: Iterable[Change]) -> None:
    if causes := [note for change in changes if change.action == "fail" for note in change.notes]:
        raise CxError("\n".join(causes))


@dataclass(frozen=True)
class Registrar:
    """Safe to run in parallel with itself. It changes only tables that it made."""

    database: GlueDatabase
    dry_run: bool = False
    keep_columns: bool = False
    """Never drop or retype a column. Set this when the columns come from a sample."""
    prune_partitions: bool = False

    def register(self, table: CatalogTable, folders: Iterable[str] = ()) -> Change:
        """`folders` are partitions, below the table's location. A refusal is reported in the change."""
        try:
            return self._register(table, list(folders))
        except CatalogError as error:
            return Change(table.name, "fail", notes=[str(error)])

    @retry(retry=retry_if_exception_type(TableChangedError), stop=stop_after_attempt(8), wait=BACK_OFF, reraise=True)
    def _register(self, table: CatalogTable, folders: list[str]) -> Change:
        known, change = self.database.table(table.name) or {}, Change(table.name)
        if known and table.format.is_delta and is_at_same_place(table, known) and not is_ours(table, known):
            # Our DDL creates such a table. It needs no updates, because Athena reads the Delta log.
            return Change(table.name, "skip", notes=["It was registered by other means, and is left alone."])
        if known:
            check_may_update(table, known)
            if self.keep_columns and not table.format.is_delta:
                table, change.notes = only_adding(table, known)
        entry = table_entry(table, known)
        self._write_table(entry, known, change)
        if table.partition_keys:
            self._write_partitions(table, entry, folders, change)
        return change

    def _write_table(self, entry: Entry, known: Entry, change: Change) -> None:
        if is_same(entry, known):
            return
        old, new = column_types(known), column_types(entry)
        change.action = "update" if known else "create"
        change.columns_added = [name for name in new if name not in old]
        change.columns_changed = [name for name in new if old.get(name, new[name]) != new[name]]
        change.columns_removed = [name for name in old if name not in new]
        if not self.dry_run:
            (self.database.update_table if known else self.database.create_table)(entry)

    def _write_partitions(self, table: CatalogTable, entry: Entry, folders: list[str], change: Change) -> None:
        locations = {partition_values(folder): table.partition_location(folder) for folder in folders}
        if change.action == "create":
            known = {}
        elif change.action == "update" or self.prune_partitions:
            known = self.database.all_partitions(table.name)
        else:
            known = self.database.partitions(table.name, list(locations))
        new = [partition_entry(entry, values, place, {}) for values, place in locations.items() if values not in known]
        gone = sorted(known.keys() - locations.keys()) if self.prune_partitions else []
        for values in gone:
            del known[values]
        # A partition follows its folder when that is encoded anew. Any other location was someone's choice, and stays.
        moved = {
            values: place
            for values, place in locations.items()
            if values in known and place != (old := location_of(known[values])) and unquote(place) == unquote(old)
        }
        stale = [
            partition_entry(entry, values, moved.get(values, location_of(partition)), partition)
            for values, partition in known.items()
            if values in moved or not reads_alike(partition, entry)
        ]
        change.partitions_added, change.partitions_updated, change.partitions_removed = len(new), len(stale), len(gone)
        if change.action == "none" and (new or stale or gone):
            change.action = "update"
        if not self.dry_run:
            self.database.create_partitions(table.name, new)
            self.database.update_partitions(table.name, stale)
            self.database.delete_partitions(table.name, gone)
