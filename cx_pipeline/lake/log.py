"""The tail of a table's Delta log: its newest checkpoint and the commits after it.

deltalake fetches the whole tail again for every call, which on S3 is up to 25 requests each time. So the tail is
fetched once and kept. deltalake writes each new commit and checkpoint into a local copy of it, and only those new
files are uploaded.
"""

import logging
import re
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from cx_pipeline.concurrency import map_requests
from cx_pipeline.errors import FileVanishedError, LakeError, StorageError
from cx_pipeline.lake.errors import ConflictError, explained_engine_errors, with_retries
from cx_pipeline.storage import Store

FOLDER = "_delta_log"

_LAST_CHECKPOINT = "_last_checkpoint"
_NAME = re.compile(r"(?P<number>\d{20})\.(?:json|checkpoint(?:\.\d{10}\.(?P<parts>\d{10}))?\.parquet)")
_RETENTION_SECONDS = 30 * 86_400  # Delta's default
_OWN_RETENTION = {"delta.logRetentionDuration", "delta.enableExpiredLogCleanup"}
_log = logging.getLogger(__name__)


class TableMetadata(msgspec.Struct, rename="camel"):
    schema_string: str
    partition_columns: list[str]
    configuration: dict[str, str | None] = {}


class _Protocol(msgspec.Struct, rename="camel"):
    min_reader_version: int


class _AppTransaction(msgspec.Struct, rename="camel"):
    app_id: str
    version: int


class _File(msgspec.Struct):
    path: str
    size: int | None = None


class _Action(msgspec.Struct, rename="camel"):
    txn: _AppTransaction | None = None
    add: _File | None = None
    remove: _File | None = None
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
        """Its `remove` rows only serve vacuum: none of them names a file that it also adds."""
        wanted = ["txn.appId", "txn.version", "add.path", "add.size", "metaData", "protocol.minReaderVersion"]
        table = pq.ParquetFile(pa.BufferReader(self.content)).read(wanted, use_threads=False)
        rows = [
            {name: value}
            for name in table.column_names
            for value in table[name].drop_null().to_pylist(maps_as_pydicts="strict")
        ]
        return msgspec.convert(rows, list[_Action])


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
        if next(action.protocol for action in reversed(actions) if action.protocol).min_reader_version > 1:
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
    def file_sizes(self) -> dict[str, int]:
        """By key, for the data files that the table holds."""
        sizes = {}
        for action in self._actions:
            if action.add:
                sizes[unquote(action.add.path)] = action.add.size or 0
            elif action.remove:
                sizes.pop(unquote(action.remove.path), None)
        return sizes


def read_log(store: Store, known: Log | None = None) -> Log | None:
    """None when there is no table. With `known`, an unchanged log costs one request."""
    if known:
        listed = _list(store, known.number)
        if max(known.tail) in listed:  # otherwise the table was deleted, or the tail has expired
            with suppress(FileVanishedError):
                return _fetch(store, {*known.tail, *listed}, known)
    with suppress(FileVanishedError, msgspec.MsgspecError):
        first = msgspec.json.decode(store.read(_LAST_CHECKPOINT), type=_LastCheckpoint).version
        if log := _fetch(store, _list(store, first)):
            return log
    return with_retries(lambda: _fetch(store, _list(store, 0)), refresh=lambda: None, tries=3)


def newest_number(store: Store, known: int) -> int | None:
    """The number of the newest commit, in one request. None when there is none from `known` on."""
    return max(map(_number, _list(store, known)), default=None)


def append(store: Store, log: Log | None, commit: Callable[[str], object]) -> Log:
    """Publishes what `commit` adds to a local table with this log. Raises ConflictError if another run was first."""
    tail = dict(log.tail if log else {})
    with explained_engine_errors(store.url), tempfile.TemporaryDirectory(prefix="cx_pipeline-") as copy:
        (folder := Path(copy, FOLDER)).mkdir()
        # deltalake wants a commit file for the newest number, even beside a checkpoint, though it reads nothing in it.
        copied = ({f"{log.number:020}.json": b"{}"} if log else {}) | {
            name: file.content for name, file in tail.items()
        }
        for name, content in copied.items():
            (folder / name).write_bytes(content)
        commit(copy)
        written = {path.name: path.read_bytes() for path in sorted(folder.iterdir()) if path.name not in copied}
    [name] = [name for name in written if name.endswith(".json")]
    if not store.write_new(name, written[name]):
        raise ConflictError(f"Other runs keep committing to {store.url.removesuffix(FOLDER)}. Run again.")
    tail[name] = _LogFile(store.url_of(name), written.pop(name))
    if _LAST_CHECKPOINT in written:
        _publish_checkpoint(store, Log(tail), written)
        checkpoint = {part: _LogFile(store.url_of(part), written[part]) for part in _newest_checkpoint(written)}
        tail = checkpoint | {name: tail[name]}
    return Log(tail)


def _publish_checkpoint(store: Store, log: Log, files: Mapping[str, bytes]) -> None:
    """The commit stands without it, so a failure only leaves the tail longer until the next one."""
    try:
        for name, content in files.items():  # `_last_checkpoint` sorts last, so it never names a missing file
            store.write(name, content)
        if _OWN_RETENTION.isdisjoint(log.metadata.configuration):
            _delete_expired(store)
    except StorageError as error:
        _log.warning("The checkpoint of %s was not finished. %s", store.url, error)


def _delete_expired(store: Store) -> None:
    cutoff = time.time() - _RETENTION_SECONDS
    files = (file for file in store.files() if _NAME.fullmatch(file.key))
    old = [file.key for file in takewhile(lambda file: file.modified < cutoff, files)]
    if checkpoint := _newest_checkpoint(old):
        store.delete(name for name in old if _number(name) < _number(checkpoint[0]))


def _number(name: str) -> int:
    return int(name[:20])


def _list(store: Store, first: int) -> set[str]:
    return {file.key for file in store.files(after=f"{first:020}") if _NAME.fullmatch(file.key)}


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


def _fetch(store: Store, names: Collection[str], known: Log | None = None) -> Log | None:
    if not names:
        return None
    if known and _number(max(names)) == known.number:
        return known
    checkpoint = _newest_checkpoint(names)
    numbers = range(_number(checkpoint[0]) + 1 if checkpoint else 0, _number(max(names)) + 1)
    commits = [f"{number:020}.json" for number in numbers]
    if missing := next((name for name in commits if name not in names), None):
        raise FileVanishedError(f"{store.url_of(missing)} is missing. Restore it, or delete the table and run again.")
    held = known.tail if known else {}

    def fetch(name: str) -> tuple[str, _LogFile]:
        return name, held.get(name) or _LogFile(store.url_of(name), store.read(name))

    return Log(dict(map_requests(fetch, [*checkpoint, *commits])))
