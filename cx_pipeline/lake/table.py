"""Opens a Delta table, reads it, and grows its schema."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import deltalake
import polars as pl
from deltalake.exceptions import DeltaError, TableNotFoundError

from cx_pipeline.hours import HourRange, Period
from cx_pipeline.lake.engine_errors import explained_engine_errors
from cx_pipeline.lake.versions import NO_TOKEN, app_id, read_tokens
from cx_pipeline.storage import Store

HOURLY = ("team_id", "dt", "hr")
DAILY = ("team_id", "dt")

Metadata = Mapping[str, Mapping[str, str]]
"""For each column that has any."""


class Table:
    def __init__(self, name: str, store: Store) -> None:
        self.name = name
        self.store = store

    def open(self) -> "Snapshot | None":
        """The table as it is now; None before its first build."""
        with explained_engine_errors(self.store.url), suppress(TableNotFoundError):
            options = self.store.engine_options()
            return Snapshot(self, deltalake.DeltaTable(self.store.url, storage_options=options))
        return None

    def open_or_create(self, schema: Mapping[str, pl.DataType], partitions: Sequence[str]) -> "Snapshot":
        if snapshot := self.open():
            return snapshot
        with explained_engine_errors(self.store.url):
            try:
                delta = deltalake.DeltaTable.create(
                    self.store.url,
                    deltalake.Schema(delta_fields({**schema, **dict.fromkeys(partitions, pl.String())})),
                    partition_by=list(partitions),
                    name=self.name,
                    configuration={"delta.checkpointInterval": "10"},
                    storage_options=self.store.engine_options(),
                    # With retries, the loser of a race would put a second table over the first.
                    commit_properties=deltalake.CommitProperties(max_commit_retries=0),
                )
            except DeltaError:
                if snapshot := self.open():
                    return snapshot
                raise
        return Snapshot(self, delta)

    def tokens(self) -> dict[str, int]:
        return read_tokens(self.store)


class Snapshot:
    """One version of a table."""

    def __init__(self, table: Table, delta: deltalake.DeltaTable) -> None:
        self.table = table
        self.delta = delta

    @cached_property
    def partitions(self) -> list[str]:
        return self.delta.metadata().partition_columns

    @cached_property
    def schema(self) -> pl.Schema:
        """Without the partition columns."""
        whole = pl.Schema(self.delta.schema().to_arrow())
        return pl.Schema({name: dtype for name, dtype in whole.items() if name not in self.partitions})

    @cached_property
    def metadata(self) -> Metadata:
        return {field.name: entry for field in self.delta.schema().fields if (entry := field.metadata)}

    def token(self, period: Period) -> int:
        with explained_engine_errors(self.table.store.url):
            return self.delta.transaction_version(app_id(period)) or NO_TOKEN

    def files(self, hours: HourRange, teams: Collection[str] = ()) -> list[str]:
        """The sorted keys of the data files in range. A daily table's day is in range when any of its hours is."""
        bounds = [
            ("dt", comparison, str(hour.day)) for comparison, hour in ((">=", hours.first), ("<=", hours.last)) if hour
        ]
        with explained_engine_errors(self.table.store.url):
            uris = self.delta.file_uris(file_pruning_predicate=bounds or None)
        keys = []
        for uri in uris:
            # On S3, deltalake escapes a folder's name in a way that cannot be undone.
            parts = (self._keys_by_name[uri.rpartition("/")[2]] if "%" in uri else uri).split("/")[
                -len(self.partitions) - 1 :
            ]
            team, *time = (part.partition("=")[2] for part in parts[:-1])
            if (not teams or team in teams) and hours.holds_folder(*time):
                keys.append("/".join(parts))
        return sorted(keys)

    @cached_property
    def _keys_by_name(self) -> dict[str, str]:
        return {path.rpartition("/")[2]: unquote(path) for path in self.delta.get_add_actions()["path"].to_pylist()}

    def scan(self, keys: Sequence[str]) -> pl.LazyFrame:
        """The rows of those files, with every column of the table and the partition columns last."""
        partitions = dict.fromkeys(self.partitions, pl.String())
        if not keys:
            return pl.LazyFrame(schema={**self.schema, **partitions})
        # Polars takes every name=value folder of the path for a partition, even those above the table.
        above = {folder.partition("=")[0]: pl.String() for folder in self.table.store.url.split("/") if "=" in folder}
        rows = self._scan(
            keys, schema=self.schema, hive_partitioning=True, hive_schema=above | partitions, missing_columns="insert"
        )
        return rows.select(*self.schema, *partitions) if above else rows

    def scan_file(self, key: str) -> pl.LazyFrame:
        """One file, with only the columns that it holds: far cheaper to read whole than a wide table's."""
        return self._scan([key], hive_partitioning=False)

    def _scan(self, keys: Sequence[str], **options: Any) -> pl.LazyFrame:
        store = self.table.store
        return pl.scan_parquet(
            [store.url_of(key) for key in keys],
            glob=False,
            storage_options=store.engine_options() or None,
            credential_provider=None,
            **options,
        )


def delta_fields(schema: Mapping[str, pl.DataType], metadata: Metadata | None = None) -> list[deltalake.Field]:
    return [
        deltalake.Field(field.name, field.type, metadata=dict((metadata or {}).get(field.name, {})))
        for field in deltalake.Schema.from_arrow(pl.Schema(schema)).fields
    ]
