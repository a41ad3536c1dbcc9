"""The lake's tables and the archive as DuckDB views over just the files in scope."""

import glob
import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import duckdb
import pyarrow as pa

from cx_pipeline.archive.listing import COLUMNS
from cx_pipeline.errors import LakeError, did_you_mean
from cx_pipeline.events.ledger import Listing
from cx_pipeline.fields.dialect.values import named_value, shown_column
from cx_pipeline.hours import have_plain_teams, partition_of, team_of
from cx_pipeline.lake.read import Selection, has_hours_in_days, has_times, select
from cx_pipeline.lake.table import HOURLY, Snapshot
from cx_pipeline.plain_text import sql_identifier, sql_string
from cx_pipeline.query.pruning import SCAN, needed_files, scan_conditions
from cx_pipeline.query.scope import Scope
from cx_pipeline.run_context import EVENTS, RAW
from cx_pipeline.storage import Store

if TYPE_CHECKING:
    from cx_pipeline.query.bucket_files import BucketFiles

_GUIDES_NAME_FOR_RAW = "my_table"
_EVENTS_FILES = "cx_events_files()"


class Views:
    def __init__(self, connection: duckdb.DuckDBPyConnection, scope: Scope, sql: str) -> None:
        self._asked_for = {*scope.settings.columns, *re.findall(r"\w+", sql.lower())}
        self._connection = connection
        self._scope = scope
        self._created: set[str] = set()
        self._selections: dict[str, Selection] = {}
        self._buckets: dict[str, BucketFiles] = {}
        self._schemas: dict[str, str] = {}
        self._events_files: list[str] | None = None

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

    def narrow_to(self, statement: str) -> None:
        """Leaves in `events` only the files that can matter to the statement, until `widen`."""
        if (scans := scan_conditions(self._connection, statement)) and EVENTS in self._created:
            self._set_events_files(needed_files(self.selection(EVENTS), scans))

    def widen(self) -> None:
        if EVENTS in self._created:
            self._set_events_files(self.selection(EVENTS).files)

    def _set_events_files(self, keys: list[str]) -> None:
        """A macro holds them, so the view itself, which a statement may have replaced, is left alone."""
        if keys != self._events_files:
            files = self._lake_files(self.selection(EVENTS).snapshot, keys, SCAN)
            self._connection.execute(f"CREATE OR REPLACE MACRO {_EVENTS_FILES} AS TABLE FROM {files}")
            self._events_files = keys

    def _lake_table(self, name: str) -> str:
        selection = self.selection(name)
        snapshot = selection.snapshot
        # The resolver's view, in SQL, so that DuckDB can skip columns and row groups by itself.
        shown = {column: sql_identifier(column) for column in [*snapshot.schema, *snapshot.partitions]}
        shown |= {column: shown_column(selection.resolver, column)[1] for column, _ in selection.resolver.columns}
        shown |= {
            column: named_value(selection.resolver, column).read(selection.resolver.named[column].kind)
            for column in selection.resolver.shown_names(self._asked_for)
        }
        columns = ", ".join(f"{values} AS {sql_identifier(column)}" for column, values in shown.items())
        ends = {">=": self._scope.hours.since, "<=": self._scope.hours.until} if has_times(snapshot) else {}
        cuts = [f"timestamp {operator} TIMESTAMPTZ '{time}'" for operator, time in ends.items() if time]
        if has_hours_in_days(snapshot):
            cuts.append("dt || 'T' || hr BETWEEN '{}' AND '{}'".format(*self._scope.hours.names()))
        where = f" WHERE {' AND '.join(cuts)}" if cuts else ""
        if name != EVENTS:
            return f"SELECT {columns} FROM {self._lake_files(snapshot, selection.files)}{where}"
        self._set_events_files(selection.files)
        return f"SELECT {columns} FROM {_EVENTS_FILES}{where}"

    def _lake_files(self, snapshot: Snapshot, keys: Sequence[str], function: str = "read_parquet") -> str:
        no_rows = self._connection.from_arrow(pa.Table.from_batches([], pa.schema(snapshot.delta_schema.to_arrow())))
        types = {column: str(dtype) for column, dtype in zip(no_rows.columns, no_rows.types, strict=True)}
        stored = {column: types[column] for column in snapshot.schema}
        sizes = {key: snapshot.size(key) for key in keys}
        return self._files("lake", snapshot.table.store, sizes, stored, snapshot.partitions, function=function)

    def _archive(self) -> str:
        scope, archive = self._scope, self._scope.context.archive
        sizes = {
            file.key: file.size
            for files in archive.files_in(scope.hours).values()
            for file in Listing.of(files, scope.settings).files
            if not scope.teams or team_of(file.key) in scope.teams
        }
        types = dict.fromkeys(COLUMNS.values(), "VARCHAR")
        # Shippers cut events in the middle of a character.
        files = self._files(
            "source", archive.store, sizes, types, HOURLY, "binary_as_string = true", "utf8_validation = 'replace'"
        )
        return f"SELECT {', '.join([*types, *HOURLY])} FROM {files}"

    def _files(
        self,
        protocol: str,
        store: Store,
        sizes: Mapping[str, int],
        types: Mapping[str, str],
        partitions: Sequence[str],
        *options: str,
        function: str = "read_parquet",
    ) -> str:
        """Every column of `types`, null where a file lacks it, and the partitions as text."""
        if not (keys := list(sizes)):
            all_types = {**types, **dict.fromkeys(partitions, "VARCHAR")}
            nulls = ", ".join(f"NULL::{dtype} AS {sql_identifier(name)}" for name, dtype in all_types.items())
            return f"(SELECT {nulls} LIMIT 0)"
        schema = ", ".join(
            f"{sql_string(name)}: {{name: {sql_string(name)}, type: {sql_string(dtype)}, default_value: NULL}}"
            for name, dtype in types.items()
        )

        if schema not in self._schemas:  # DuckDB would work a wide table's out again each time that it binds the view
            self._schemas[schema] = f"cx_schema_{len(self._schemas)}"
            self._connection.execute(f"SET VARIABLE {self._schemas[schema]} = MAP {{{schema}}}")

        def read(some: Sequence[str], *hive: str) -> str:
            paths = ", ".join(map(sql_string, (self._path(protocol, store, key, sizes[key]) for key in some)))
            columns = f"schema = getvariable('{self._schemas[schema]}')"
            return f"{function}({', '.join([f'[{paths}]', columns, *hive, *options])})"

        if have_plain_teams(keys):
            return read(keys, "hive_partitioning = true", "hive_types_autocast = false")
        folders = " UNION ALL ".join(
            f"SELECT *, {', '.join(f'{sql_string(values[name])} AS {name}' for name in partitions)} "
            f"FROM {read(list(its), 'hive_partitioning = false')}"
            for values, its in groupby(keys, partition_of)
        )
        return f"({folders})"

    def _path(self, protocol: str, store: Store, key: str, size: int) -> str:
        if not store.url.startswith("s3://"):
            return glob.escape(store.url_of(key))
        if protocol not in self._buckets:
            from cx_pipeline.query.bucket_files import BucketFiles  # slow to import, and local queries never need it

            self._buckets[protocol] = BucketFiles(protocol, store)
            self._connection.register_filesystem(self._buckets[protocol])
        return self._buckets[protocol].add(store.url_of(key), size)
