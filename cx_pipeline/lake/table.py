"""A Delta table as one run sees it."""

import gzip
import re
import zlib
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from typing import Any, TypeVar, cast

import deltalake
import msgspec
import polars as pl

from cx_pipeline.errors import FileVanishedError, LakeError
from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.fields.named import NamedColumns
from cx_pipeline.hours import HourRange, Period, have_plain_teams, parse_period, partition_of, team_of
from cx_pipeline.lake import log
from cx_pipeline.lake.bounds import file_bounds
from cx_pipeline.lake.errors import ConflictError
from cx_pipeline.lake.local_copies import LocalCopies
from cx_pipeline.lake.versions import APP_PREFIX, FILES, NO_VERSION, OUR_NAME, app_id, files_mark, version_text
from cx_pipeline.storage import Store

HOURLY = ("team_id", "dt", "hr")
DAILY = ("team_id", "dt")
LEDGER = "json.gz"
LEDGERS = "_ledger"
"""The side files' folder. Delta's vacuum, Athena and Spark all pass over a name that starts with an underscore."""

Ledger = TypeVar("Ledger")
Result = TypeVar("Result")
Metadata = Mapping[str, Mapping[str, str]]
"""For each column that has any."""

_DATA_KEY = re.compile(r"team_id=[^/]*/dt=([^/]+)(?:/hr=([^/]+))?/")


def period_of(key: str) -> str | None:
    """The hour or day of a data file, as `str` writes it."""
    return "T".join(filter(None, match.groups())) if (match := _DATA_KEY.match(key)) else None


def partition_columns(key: str) -> list[pl.Expr]:
    """The values that a data file's folders give its rows."""
    return [pl.lit(value).alias(name) for name, value in partition_of(key).items()]


class Table:
    """It keeps the snapshot that it last saw. Its own commits move that on, and `refresh` finds other runs'."""

    def __init__(
        self,
        name: str,
        store: Store,
        copies: LocalCopies,
        named_columns: NamedColumns,
        sibling: Callable[[str], "Table"],
    ) -> None:
        self.named_columns = named_columns
        self.sibling = sibling
        """Gives another table of the lake."""
        self.name = name
        self.store = store
        self.copies = copies
        self._log_store = store.child(log.FOLDER)
        self._snapshot: Snapshot | None = None
        self._is_open = False
        self._side_files: dict[tuple[str, str], tuple[int, bytes]] = {}

    def open(self) -> "Snapshot | None":
        """None before the table's first build."""
        if not self._is_open:
            known = self._snapshot.log if self._snapshot else None
            if (newest := log.read_log(self._log_store, known)) is not known:
                self._snapshot = Snapshot(self, newest) if newest else None
            self._is_open = True
        return self._snapshot

    @property
    def snapshot(self) -> "Snapshot":
        if (snapshot := self.open()) is None:
            raise LakeError(
                f"The table {self.name} is not built yet in {self.store.url}. Build it with `cx-pipeline run`."
            )
        return snapshot

    def expire(self) -> None:
        """Makes the next `open` look for newer commits."""
        self._is_open = False

    def refresh(self) -> "Snapshot":
        self.expire()
        return self.snapshot

    def is_at(self, commit: int) -> bool:
        """Whether that is the number of the newest commit. It takes one request at most."""
        if self._is_open:
            return self._snapshot is not None and self._snapshot.log.number == commit
        return log.newest_number(self._log_store, commit) == commit

    def open_or_create(self, schema: Mapping[str, pl.DataType], partitions: Sequence[str]) -> "Snapshot":
        if self.open() is None:
            with suppress(ConflictError):  # another run has just created it
                self.commit(None, self._creation(schema, partitions))
        return self.snapshot

    def as_if_new(self, schema: Mapping[str, pl.DataType], partitions: Sequence[str]) -> "Snapshot":
        """With no rows, and without touching storage."""
        return Snapshot(self, log.unwritten(self._creation(schema, partitions)))

    def _creation(self, schema: Mapping[str, pl.DataType], partitions: Sequence[str]) -> list[dict[str, Any]]:
        fields = delta_fields({**schema, **dict.fromkeys(partitions, pl.String())})
        return log.creation(self.name, deltalake.Schema(fields), partitions)

    def commit(self, base: "Snapshot | None", actions: Iterable[dict[str, Any]]) -> "Snapshot":
        """Raises ConflictError unless `base` is still the newest snapshot."""
        self.expire()  # a commit that fails may have been applied all the same
        self._snapshot = Snapshot(self, log.append(self._log_store, base.log if base else None, actions))
        self._is_open = True
        return self._snapshot

    def write_side_file(self, period: str, version: int, name: str, kind: str, content: bytes) -> None:
        """A file that belongs to one version of a period: its ledger, or whatever else its builder keeps."""
        self.store.write(f"{LEDGERS}/{period}/{name}", content)
        self._side_files[period, kind] = version, content

    def side_file(self, period: Period, version: int, kind: str) -> bytes:
        held_version, content = self._side_files.get((str(period), kind), (NO_VERSION, b""))
        if held_version == version:
            return content
        for file in self.store.files(f"{LEDGERS}/{period}", starting=version_text(version)):
            if file.key.endswith(kind):
                content = self.store.read(file.key)
                self._side_files[str(period), kind] = version, content
                return content
        raise FileVanishedError(
            f"The ledger of {self.name} for {period} is missing from {self.store.url_of(LEDGERS)}. "
            "Rebuild it with `cx-pipeline run --force`."
        )

    def ledger(self, period: Period, version: int, ledger_type: type[Ledger]) -> Ledger:
        """A damaged one counts as missing, so that a build makes it again."""
        content = self.side_file(period, version, LEDGER)
        try:
            return msgspec.json.decode(gzip.decompress(content), type=ledger_type)
        except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError):
            raise FileVanishedError(
                f"The ledger of {self.name} for {period} is damaged. Rebuild it with `cx-pipeline run --force`."
            ) from None


def encode_ledger(ledger: msgspec.Struct) -> bytes:
    return gzip.compress(msgspec.json.encode(ledger), compresslevel=1)


class Snapshot:
    """A table as of one commit."""

    def __init__(self, table: Table, its_log: log.Log) -> None:
        self.table = table
        self.log = its_log
        self._remembered: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """For what follows from the snapshot and the settings, and is needed for each period of a run."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        return cast(Result, self._remembered[key])

    @property
    def partitions(self) -> list[str]:
        return self.log.metadata.partition_columns

    @cached_property
    def delta_schema(self) -> deltalake.Schema:
        return deltalake.Schema.from_json(self.log.metadata.schema_string)

    @cached_property
    def schema(self) -> pl.Schema:
        """Without the partition columns."""
        whole, partitions = pl.Schema(self.delta_schema.to_arrow()), self.partitions
        return pl.Schema({name: dtype for name, dtype in whole.items() if name not in partitions})

    @cached_property
    def metadata(self) -> Metadata:
        return {field.name: entry for field in self.delta_schema.fields if (entry := field.metadata)}

    @cached_property
    def field_columns(self) -> FieldColumns:
        """Only a table that `has_fields` has any."""
        return FieldColumns.from_metadata(self.metadata)

    @cached_property
    def fixed_columns(self) -> dict[str, pl.DataType]:
        return {name: dtype for name, dtype in self.schema.items() if name not in self.field_columns.all}

    @property
    def has_fields(self) -> bool:
        """True for `events` and for child tables."""
        return isinstance(self.schema.get("overflow"), pl.Map)

    @cached_property
    def types(self) -> dict[str, str]:
        """What must not change for a file's column to stay the table's: its type and, for a field, its id and kind."""
        fields = {name: f" {column.id} {column.field.key}" for name, column in self.field_columns.all.items()}
        return {name: f"{dtype}{fields.get(name, '')}" for name, dtype in self.schema.items()}

    @cached_property
    def versions(self) -> dict[str, int]:
        """For each period that is built."""
        return {
            name.removeprefix(APP_PREFIX): version
            for name, version in self.log.app_versions.items()
            if name.startswith(APP_PREFIX) and version != NO_VERSION
        }

    @property
    def is_ours(self) -> bool:
        return any(name.startswith(APP_PREFIX) for name in self.log.app_versions)

    @property
    def periods(self) -> list[Period]:
        """Those that are built or have files, oldest first."""
        return list(map(parse_period, sorted({*self.versions, *self._files_by_period})))

    def version(self, period: Period | str) -> int:
        return self.versions.get(str(period), NO_VERSION)

    def mark(self, name: str, period: Period | str) -> int:
        return self.log.app_versions.get(app_id(period, name), 0)

    def was_edited(self, period: Period | str) -> bool:
        """Whether another tool has added or removed files since our last commit of the period."""
        files = self.files_of(period)
        if mark := self.mark(FILES, period):
            return mark != files_mark(files)
        return not all(map(OUR_NAME.search, files))  # format 1 has no marks

    def size(self, key: str) -> int:
        return self.log.files[key].size or 0

    def bounds(self, keys: Sequence[str]) -> pl.DataFrame:
        files = self.log.files
        return file_bounds([files[key].stats if key in files else None for key in keys], self.schema)

    def files(self, hours: HourRange, teams: Collection[str] = ()) -> list[str]:
        """The sorted keys of the data files in range. A daily table's day is in range when any of its hours is."""
        by_period = self._files_by_period
        periods, (first, last) = list(by_period), hours.names(daily="hr" not in self.partitions)
        in_range = periods[bisect_left(periods, first) : bisect_right(periods, last)]
        return sorted(key for period in in_range for key in by_period[period] if not teams or team_of(key) in teams)

    def files_of(self, period: Period | str) -> list[str]:
        return self._files_by_period.get(str(period), [])

    @cached_property
    def _files_by_period(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for key in sorted(self.log.files):
            if (period := period_of(key)) is None:
                raise LakeError(
                    f"Another tool has put {key} in {self.table.store.url}, outside the team_id=/dt= folders. "
                    "Undo that with Delta's RESTORE, or delete the table and run again."
                )
            files[period].append(key)
        return dict(sorted(files.items()))

    def scan(self, keys: Sequence[str]) -> pl.LazyFrame:
        """The rows of those files, with every column of the table and the partition columns last."""
        partitions = dict.fromkeys(self.partitions, pl.String())
        if not keys:
            return pl.LazyFrame(schema={**self.schema, **partitions})
        store = self.store_of(keys)
        if not have_plain_teams(keys):
            return pl.concat(self._scan_unparsed(store, list(its)) for _, its in groupby(keys, partition_of))
        # Polars takes every name=value folder of the path for a partition, even those above the table.
        above = {folder.partition("=")[0]: pl.String() for folder in store.url.split("/") if "=" in folder}
        rows = self._scan_as_table(store, keys, hive_partitioning=True, hive_schema=above | partitions)
        return rows.select(*self.schema, *partitions) if above else rows

    def _scan_unparsed(self, store: Store, keys: Sequence[str]) -> pl.LazyFrame:
        return self._scan_as_table(store, keys, hive_partitioning=False).with_columns(partition_columns(keys[0]))

    def _scan_as_table(self, store: Store, keys: Sequence[str], **options: Any) -> pl.LazyFrame:
        """As in Polars' own `scan_delta`, a filter skips files by their bounds."""
        bounds = self.bounds(keys)
        return _scan(store, keys, schema=self.schema, missing_columns="insert", _table_statistics=bounds, **options)

    def scan_file(self, key: str) -> pl.LazyFrame:
        """One file, with only the columns that it holds: far cheaper to read whole than a wide table's."""
        return _scan(self.store_of([key]), [key], hive_partitioning=False)

    def footer(self, key: str) -> dict[str, str]:
        """The key-value pairs that the file's writer left."""
        store = self.store_of([key])
        return pl.read_parquet_metadata(store.url_of(key), **store.polars_arguments())

    def store_of(self, keys: Sequence[str]) -> Store:
        """Where those files are read most cheaply."""
        return self.table.copies.nearest(
            self.table.store, {key: self.size(key) if key in self.log.files else None for key in keys}
        )


def _scan(store: Store, keys: Sequence[str], **options: Any) -> pl.LazyFrame:
    return pl.scan_parquet(
        [store.url_of(key) for key in keys],
        glob=False,
        **store.polars_arguments(),
        **options,
    )


def delta_fields(schema: Mapping[str, pl.DataType], metadata: Metadata | None = None) -> list[deltalake.Field]:
    return [
        deltalake.Field(field.name, field.type, metadata=dict((metadata or {}).get(field.name, {})))
        for field in deltalake.Schema.from_arrow(pl.Schema(schema)).fields
    ]
