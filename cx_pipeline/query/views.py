"""The lake's tables and the archive as DuckDB views over just the files in scope."""

import glob
from collections.abc import Mapping, Sequence
from itertools import groupby

import duckdb
import pyarrow as pa

from cx_pipeline.archive.listing import COLUMNS
from cx_pipeline.errors import LakeError, did_you_mean
from cx_pipeline.events.ledger import Listing
from cx_pipeline.fields.dialect.values import shown_column
from cx_pipeline.hours import have_plain_teams, partition_of, team_of
from cx_pipeline.lake.read import Selection, select
from cx_pipeline.lake.table import HOURLY
from cx_pipeline.plain_text import sql_identifier, sql_string
from cx_pipeline.query.scope import Scope
from cx_pipeline.run_context import RAW
from cx_pipeline.storage import Store

_GUIDES_NAME_FOR_RAW = "my_table"


class Views:
    def __init__(self, connection: duckdb.DuckDBPyConnection, scope: Scope) -> None:
        self._connection = connection
        self._scope = scope
        self._created: set[str] = set()
        self._selections: dict[str, Selection] = {}

    def create(self, name: str) -> bool:
        """False when the view is there already."""
        if name in self._created:
            return False
        tables = self._scope.context.lake.table_names()
        if name in tables:
            query = self._lake_table(name)
            self._scope.tables_read.add(name)
        elif name in (RAW, _GUIDES_NAME_FOR_RAW):
            query = self._archive()
        else:
            advice = did_you_mean(name, [*tables, RAW]) if tables else " Build its tables with `cx-pipeline run`."
            raise LakeError(f"The lake at {self._scope.settings.lake} has no table {name!r}.{advice}")
        self._connection.execute(f"CREATE VIEW {sql_identifier(name)} AS {query}")
        self._created.add(name)
        return True

    def create_lake_tables(self) -> None:
        lake = self._scope.context.lake
        for name in lake.table_names():
            if lake.table(name).open():
                self.create(name)

    def selection(self, name: str) -> Selection:
        """The files behind a table's view."""
        if name not in self._selections:
            self._selections[name] = select(self._scope.context.lake.table(name), self._scope.hours, self._scope.teams)
        return self._selections[name]

    def _lake_table(self, name: str) -> str:
        selection = self.selection(name)
        snapshot = selection.snapshot
        no_rows = self._connection.from_arrow(pa.Table.from_batches([], pa.schema(snapshot.delta_schema.to_arrow())))
        types = {column: str(dtype) for column, dtype in zip(no_rows.columns, no_rows.types, strict=True)}
        stored = {column: types[column] for column in types if column not in snapshot.partitions}
        # The resolver's view, in SQL, so that DuckDB can skip columns and row groups by itself.
        shown = {column: sql_identifier(column) for column in [*stored, *snapshot.partitions]}
        shown |= {column: shown_column(selection.resolver, column)[1] for column, _ in selection.resolver.columns}
        columns = ", ".join(f"{values} AS {sql_identifier(column)}" for column, values in shown.items())
        files = self._files("lake", snapshot.table.store, selection.files, stored, snapshot.partitions)
        return f"SELECT {columns} FROM {files}"

    def _archive(self) -> str:
        scope, archive = self._scope, self._scope.context.archive
        keys = [
            file.key
            for files in archive.files_in(scope.hours).values()
            for file in Listing.of(files, scope.settings).files
            if not scope.teams or team_of(file.key) in scope.teams
        ]
        types = dict.fromkeys(COLUMNS.values(), "VARCHAR")
        # Shippers cut events in the middle of a character.
        files = self._files(
            "source", archive.store, keys, types, HOURLY, "binary_as_string = true", "utf8_validation = 'replace'"
        )
        return f"SELECT {', '.join([*types, *HOURLY])} FROM {files}"

    def _files(
        self,
        protocol: str,
        store: Store,
        keys: Sequence[str],
        types: Mapping[str, str],
        partitions: Sequence[str],
        *options: str,
    ) -> str:
        """Every column of `types`, null where a file lacks it, and the partitions as text."""
        if not keys:
            all_types = {**types, **dict.fromkeys(partitions, "VARCHAR")}
            nulls = ", ".join(f"NULL::{dtype} AS {sql_identifier(name)}" for name, dtype in all_types.items())
            return f"(SELECT {nulls} LIMIT 0)"
        schema = ", ".join(
            f"{sql_string(name)}: {{name: {sql_string(name)}, type: {sql_string(dtype)}, default_value: NULL}}"
            for name, dtype in types.items()
        )

        def read(some: Sequence[str], *hive: str) -> str:
            paths = ", ".join(map(sql_string, self._paths(protocol, store, some)))
            return f"read_parquet({', '.join([f'[{paths}]', f'schema = MAP {{{schema}}}', *hive, *options])})"

        if have_plain_teams(keys):
            return read(keys, "hive_partitioning = true", "hive_types_autocast = false")
        folders = " UNION ALL ".join(
            f"SELECT *, {', '.join(f'{sql_string(values[name])} AS {name}' for name in partitions)} "
            f"FROM {read(list(its), 'hive_partitioning = false')}"
            for values, its in groupby(keys, partition_of)
        )
        return f"({folders})"

    def _paths(self, protocol: str, store: Store, keys: Sequence[str]) -> list[str]:
        if not store.url.startswith("s3://"):
            return [glob.escape(store.url_of(key)) for key in keys]
        from cx_pipeline.query.bucket_files import BucketFiles  # slow to import, and local queries never need it

        if not self._connection.filesystem_is_registered(protocol):
            self._connection.register_filesystem(BucketFiles(protocol, store))
        return [protocol + store.url_of(key).removeprefix("s3") for key in keys]
