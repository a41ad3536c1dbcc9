"""The tail of a table's Delta log: its newest checkpoint and the commits after it.

deltalake fetches the whole tail again for every call, which on S3 is up to 25 requests each time. It also cannot tag a
file, or change a column and swap some files in one commit. So the tail is fetched once and kept, and a commit's few
lines of JSON are written here. deltalake writes the checkpoints, from a local copy of the tail.
"""

import logging
import re
import time
import uuid
import zlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

import deltalake
import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cx_pipeline.concurrency import map_requests
from cx_pipeline.errors import FileVanishedError, LakeError, StorageError
from cx_pipeline.lake.errors import ConflictError, explained_engine_errors, with_retries
from cx_pipeline.storage import Store, StoredFile
from cx_pipeline.storage.scratch import scratch_folder

FOLDER = "_delta_log"
TAG = "cx_pipeline"
CHECKPOINT_INTERVAL = 10

_NEWEST_WRITER = 4  # later ones ask more of a commit than its files, such as row ids
# Given a Python string, PyArrow imports pandas where that is installed, which takes longer than a small query.
_TAG_SCALAR = pl.Series([TAG]).to_arrow().cast(pa.string())[0]
_LAST_CHECKPOINT = "_last_checkpoint"
_NAME = re.compile(r"(?P<number>\d{20})\.(?:json|checkpoint(?:\.\d{10}\.(?P<parts>\d{10}))?\.parquet)")
_BLANK = b'{"commitInfo":{"operation":"PURGED"}}\n'
_LARGEST_KEPT = 128 << 10
_RETENTION_SECONDS = 30 * 86_400  # Delta's default
_OWN_RETENTION = {"delta.logRetentionDuration", "delta.enableExpiredLogCleanup"}
_tail_starts: dict[str, int] = {}
"""By URL, where this process last found a log's tail to start. It is only a hint, which saves a request."""

_log = logging.getLogger(__name__)


class TableMetadata(msgspec.Struct, rename="camel"):
    id: str
    schema_string: str
    partition_columns: list[str]
    name: str | None = None
    description: str | None = None
    format: dict[str, Any] = msgspec.field(default_factory=lambda: {"provider": "parquet", "options": {}})
    created_time: int | None = None
    configuration: dict[str, str | None] = {}


class _Protocol(msgspec.Struct, rename="camel"):
    min_reader_version: int
    min_writer_version: int = 2


class _AppTransaction(msgspec.Struct, rename="camel"):
    app_id: str
    version: int


class LoggedFile(msgspec.Struct, rename="camel", gc=False):
    path: str
    size: int | None = None
    tags: dict[str, str | None] | None = None
    stats: str | None = None
    deletion_timestamp: int | None = None

    @property
    def tag(self) -> str | None:
        return self.tags.get(TAG) if self.tags else None


class _Action(msgspec.Struct, rename="camel"):
    txn: _AppTransaction | None = None
    add: LoggedFile | None = None
    remove: LoggedFile | None = None
    meta_data: TableMetadata | None = None
    protocol: _Protocol | None = None


class _LastCheckpoint(msgspec.Struct):
    version: int


class _LogFile:
    """A commit or a checkpoint, parsed when first asked."""

    def __init__(self, url: str, content: bytes) -> None:
        self.url = url
        self.content = content

    @cached_property
    def actions(self) -> list[_Action]:
        try:
            if self.url.endswith(".json"):
                return msgspec.json.Decoder(_Action).decode_lines(self.content)
            return self._checkpoint_actions()
        except (msgspec.MsgspecError, pa.ArrowException, OSError) as error:
            raise LakeError(
                f"{self.url} is damaged ({error}). Restore it, or delete the table and run again."
            ) from None

    def _checkpoint_actions(self) -> list[_Action]:
        file = pq.ParquetFile(pa.BufferReader(self.content))

        def rows(*columns: str) -> pa.ChunkedArray:
            return file.read([*columns], use_threads=False).column(0).drop_null()

        others = [
            {name: value}
            for name in ("protocol", "metaData", "txn")
            for value in rows(name).to_pylist(maps_as_pydicts="strict")
        ]
        # A year has tens of thousands of files, so theirs are converted by column.
        added = rows("add.path", "add.size", "add.tags", "add.stats")
        paths, sizes, all_tags = (pc.struct_field(added, name) for name in ("path", "size", "tags"))
        tags = pc.map_lookup(all_tags, _TAG_SCALAR, "first")
        stats = pc.struct_field(added, "stats") if "stats" in added.type.names else pa.nulls(len(added))
        files = zip(*(column.to_pylist() for column in (paths, sizes, tags, stats)), strict=True)
        removed = rows("remove.path", "remove.deletionTimestamp").to_pylist()
        return [
            *msgspec.convert([*others, *({"remove": row} for row in removed)], list[_Action]),
            *(_Action(add=LoggedFile(path, size, {TAG: tag}, its_stats)) for path, size, tag, its_stats in files),
        ]


@dataclass(frozen=True)
class Log:
    tail: Mapping[str, _LogFile]
    """By name, oldest first."""

    @property
    def number(self) -> int:
        """Of the newest commit. Delta calls it the table's version."""
        return _number(max(self.tail))

    @cached_property
    def _actions(self) -> list[_Action]:
        actions = [action for file in self.tail.values() for action in file.actions]
        protocol = next(action.protocol for action in reversed(actions) if action.protocol)
        if protocol.min_reader_version > 1 or protocol.min_writer_version > _NEWEST_WRITER:
            raise LakeError(
                "Another tool has turned on Delta features, such as deletion vectors, that cx_pipeline cannot read. "
                f"See {self.tail[max(self.tail)].url}. Drop the features, or delete the table and run again."
            )
        return actions

    @cached_property
    def metadata(self) -> TableMetadata:
        return next(action.meta_data for action in reversed(self._actions) if action.meta_data)

    @cached_property
    def app_versions(self) -> dict[str, int]:
        return {action.txn.app_id: action.txn.version for action in self._actions if action.txn}

    @cached_property
    def files(self) -> dict[str, LoggedFile]:
        """By key, the data files that the table holds."""
        files = {}
        for action in self._actions:
            if action.add:
                files[unquote(action.add.path)] = action.add
            elif action.remove:
                files.pop(unquote(action.remove.path), None)
        return files

    @cached_property
    def removed_at(self) -> dict[str, float]:
        """By key, when each file left the table. Checkpoints forget that after a week."""
        removed = (action.remove for action in self._actions if action.remove)
        return {unquote(file.path): file.deletion_timestamp / 1000 for file in removed if file.deletion_timestamp}


def read_log(store: Store, known: Log | None = None) -> Log | None:
    """None when there is no table. With `known`, an unchanged log costs one request."""
    if known:
        listed = _list(store, known.number)
        if max(known.tail) in listed:  # otherwise the table was deleted, or the tail has expired
            with suppress(FileVanishedError):
                return _fetch(store, listed, known)
    with suppress(FileVanishedError, msgspec.MsgspecError):
        first = _tail_starts.pop(store.url, None)
        first = first or msgspec.json.decode(store.read(_LAST_CHECKPOINT), type=_LastCheckpoint).version
        if log := _fetch(store, _list(store, first)):
            _tail_starts[store.url] = _number(min(log.tail))
            return log
    return with_retries(lambda: _fetch(store, _list(store, 0)), refresh=lambda: None, tries=3)


def newest_number(store: Store, known: int) -> int | None:
    """The number of the newest commit, in one request. None when there is none from `known` on."""
    return max(map(_number, _list(store, known)), default=None)


def creation(name: str, schema: deltalake.Schema, partitions: Iterable[str]) -> list[dict[str, Any]]:
    """The actions of a table's first commit."""
    metadata = TableMetadata(
        str(uuid.uuid4()),
        schema.to_json(),
        list(partitions),
        name,
        created_time=time.time_ns() // 10**6,
        configuration={"delta.checkpointInterval": str(CHECKPOINT_INTERVAL)},
    )
    return [{"protocol": _Protocol(1, 2)}, {"metaData": metadata}]


def unwritten(actions: Iterable[dict[str, Any]]) -> Log:
    name = f"{0:020}.json"
    return Log({name: _LogFile(name, msgspec.json.Encoder().encode_lines(actions))})


def append(store: Store, log: Log | None, actions: Iterable[dict[str, Any]]) -> Log:
    """Commits the actions. Raises ConflictError if another run has committed since `log`."""
    number = log.number + 1 if log else 0
    info = {"timestamp": time.time_ns() // 10**6, "operation": "WRITE" if log else "CREATE TABLE", "engineInfo": TAG}
    name, content = f"{number:020}.json", msgspec.json.Encoder().encode_lines([{"commitInfo": info}, *actions])
    if not store.write_new(name, content):
        raise ConflictError(f"Other runs keep committing to {store.url.removesuffix(FOLDER)}. Run again.")
    newer = Log({**(log.tail if log else {}), name: _LogFile(store.url_of(name), content)})
    # Tables commit in step. Each has a turn of its own, so that no run pays for all their tails and checkpoints.
    turn = zlib.crc32((newer.metadata.name or "").encode())
    if number and (number + turn) % CHECKPOINT_INTERVAL == 0:
        try:
            return _checkpoint(store, newer)
        except StorageError as error:  # the commit stands, and the tail is only longer until the next checkpoint
            _log.warning("The checkpoint of %s was not finished. %s", store.url, error)
    return newer


def forget_history(store: Store, log: Log) -> None:
    """Old commits and checkpoints name columns, applications and times that the table no longer holds.

    A commit is blanked and not deleted: a run with an old view could otherwise commit in its place, unseen.
    """
    if not _newest_checkpoint(log.tail) or len(log.tail) > 1:
        _checkpoint(store, log)
    older = {name: file for name, file in _list(store, 0).items() if _number(name) < log.number}
    store.delete(name for name in older if not name.endswith(".json"))
    commits = [name for name, file in older.items() if name.endswith(".json") and file.size != len(_BLANK)]
    map_requests(lambda name: store.write(name, _BLANK), commits)


def _checkpoint(store: Store, log: Log) -> Log:
    with explained_engine_errors(store.url), scratch_folder() as copy:
        (folder := copy / FOLDER).mkdir()
        for name, file in log.tail.items():
            (folder / name).write_bytes(file.content)
        deltalake.DeltaTable(copy).create_checkpoint()
        written = {path.name: path.read_bytes() for path in sorted(folder.iterdir()) if path.name not in log.tail}
    for name, content in written.items():  # `_last_checkpoint` sorts last, so it never names a missing file
        store.write(name, content)
    if _OWN_RETENTION.isdisjoint(log.metadata.configuration):
        _delete_expired(store)
    return Log({name: _LogFile(store.url_of(name), written[name]) for name in _newest_checkpoint(written)})


def _delete_expired(store: Store) -> None:
    cutoff = time.time() - _RETENTION_SECONDS
    files = (file for file in store.files() if _NAME.fullmatch(file.key))
    old = [file.key for file in takewhile(lambda file: file.modified < cutoff, files)]
    if checkpoint := _newest_checkpoint(old):
        store.delete(name for name in old if _number(name) < _number(checkpoint[0]))


def _number(name: str) -> int:
    return int(name[:20])


def _list(store: Store, first: int) -> dict[str, StoredFile]:
    return {file.key: file for file in store.files(after=f"{first:020}") if _NAME.fullmatch(file.key)}


def _newest_checkpoint(names: Collection[str]) -> list[str]:
    """The files of the newest whole checkpoint. Spark writes a large one in several parts."""
    for name in sorted((name for name in names if name.endswith(".parquet")), reverse=True):
        match = _NAME.fullmatch(name)
        if not match or not match["parts"]:
            return [name]
        parts = [f"{name[:20]}.checkpoint.{n + 1:010}.{match['parts']}.parquet" for n in range(int(match["parts"]))]
        if all(part in names for part in parts):
            return parts
    return []


def _fetch(store: Store, listed: Mapping[str, StoredFile], known: Log | None = None) -> Log | None:
    held = known.tail if known else {}
    if not (names := {*held, *listed}):
        return None
    if known and _number(max(names)) == known.number:
        return known
    checkpoint = _newest_checkpoint(names)
    numbers = range(_number(checkpoint[0]) + 1 if checkpoint else 0, _number(max(names)) + 1)
    commits = [f"{number:020}.json" for number in numbers]
    if missing := next((name for name in commits if name not in names), None):
        raise FileVanishedError(f"{store.url_of(missing)} is missing. Restore it, or delete the table and run again.")

    def fetch(name: str) -> tuple[str, _LogFile]:
        if name in held:
            return name, held[name]
        file = _Listed(store.url_of(name), listed[name], store)
        if (content := read_listed(file) if file.file.size <= _LARGEST_KEPT else store.read(name)) == _BLANK:
            raise FileVanishedError(
                f"{file.url} was purged, and its checkpoint is missing. Restore that, or run again."
            )
        return name, _LogFile(file.url, content)

    return Log(dict(map_requests(fetch, [*checkpoint, *commits])))


@dataclass(frozen=True)
class _Listed:
    url: str
    file: StoredFile
    store: Store = field(compare=False)


@lru_cache(maxsize=256)
def read_listed(listed: _Listed) -> bytes:
    """A command plans with the logs, and its runs then open them again."""
    return listed.store.read(listed.file.key)
