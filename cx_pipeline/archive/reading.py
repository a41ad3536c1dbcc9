"""Streams the three columns of archive files in batches of bounded size."""

import errno
import os
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from cx_pipeline.archive.listing import COLUMNS
from cx_pipeline.concurrency import REQUESTS_AT_ONCE
from cx_pipeline.errors import ColdFileError, DeniedError, FileVanishedError, StorageError, UnreadableFileError
from cx_pipeline.hours import team_of
from cx_pipeline.storage import Store, StoredFile
from cx_pipeline.storage.parquet_columns import local_columns

_BATCH_ROWS = 72_000
_CHUNK_BYTES = 3 << 20
_CHUNK_ROWS = 8192
_FIRST_CHUNK_ROWS = 512
_FETCH_AHEAD_BYTES = 256 << 20
_FETCH_AHEAD_FILES = 4 * REQUESTS_AT_ONCE
_OTHERS_TRIED = 3
_LAST_ASCII = 127
_FAULTS_OF_THE_MACHINE = errno.errorcode.keys() - {errno.EACCES, errno.EINVAL}  # a bad offset in a footer gives EINVAL


class Batch(NamedTuple):
    team: str
    rows: pa.Table
    """The text columns `metadata`, `labels` and `data`, with `source_file` as a dictionary, and `source_row`."""


class _Chunk(NamedTuple):
    key: str
    first_row: int
    columns: pa.RecordBatch


class ArchiveReader:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.footer_rows: dict[str, int] = {}
        """For each file read so far, the number of rows that its footer states."""

    def batches(self, files: Sequence[StoredFile], batch_bytes: int = 32 << 20) -> Generator[Batch, None, None]:
        """Small files share a batch and large ones span several. A batch holds one team."""
        with closing(self._chunks(files)) as all_chunks:
            for team, chunks in groupby(all_chunks, key=lambda chunk: team_of(chunk.key)):
                held: list[_Chunk] = []
                size = rows = 0
                for chunk in chunks:
                    held.append(chunk)
                    size += chunk.columns.get_total_buffer_size()
                    rows += len(chunk.columns)
                    if size >= batch_bytes or rows >= _BATCH_ROWS:
                        yield Batch(team, _drain(held))
                        size = rows = 0
                if rows:
                    yield Batch(team, _drain(held))

    def _chunks(self, files: Sequence[StoredFile]) -> Generator[_Chunk, None, None]:
        with closing(self._fetched(files)) as fetched:
            for file, path in fetched:
                with self._explained(file), pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as parquet:
                    yield from self._read(file, parquet)

    def _read(self, file: StoredFile, parquet: pq.ParquetFile) -> Iterator[_Chunk]:
        footer = parquet.metadata
        schema = parquet.schema_arrow
        if missing := [name for name in COLUMNS.values() if schema.get_field_index(name) < 0]:
            raise pa.ArrowInvalid(f"it has no column {', '.join(missing)}, so it is not a log archive file")
        size = sum(footer.row_group(group).total_byte_size for group in range(footer.num_row_groups))
        # The footer can understate the size by far, since a repeated payload is stored once. So start small.
        first_rows = min(_FIRST_CHUNK_ROWS, _chunk_rows(footer.num_rows, size))
        done = 0
        for columns in parquet.iter_batches(first_rows, columns=list(COLUMNS.values()), use_threads=False):
            parquet.reader.set_batch_size(_chunk_rows(len(columns), columns.get_total_buffer_size()))
            yield _Chunk(file.key, done, _as_text(columns))
            done += len(columns)
        if done != footer.num_rows:
            raise pa.ArrowInvalid(f"it holds {done} rows where its footer states {footer.num_rows}")
        self.footer_rows[file.key] = done

    def _fetched(self, files: Sequence[StoredFile]) -> Generator[tuple[StoredFile, Path], None, None]:
        """Later files download while earlier ones are decoded."""
        waiting = deque(files)
        fetching: deque[tuple[StoredFile, ExitStack, Future[Path]]] = deque()
        ahead = 0
        pool = ThreadPoolExecutor(REQUESTS_AT_ONCE)
        try:
            while waiting or fetching:
                while (
                    waiting and len(fetching) < _FETCH_AHEAD_FILES and (len(fetching) < 2 or ahead < _FETCH_AHEAD_BYTES)
                ):
                    file, held = waiting.popleft(), ExitStack()
                    copy = local_columns(self._store, file, lambda name: name in COLUMNS.values())
                    fetching.append((file, held, pool.submit(held.enter_context, copy)))
                    ahead += file.size
                file, held, future = fetching[0]
                with self._explained(file):
                    path = future.result()
                yield file, path
                fetching.popleft()[1].close()
                ahead -= file.size
        finally:
            pool.shutdown(cancel_futures=True)
            for _, held, _ in fetching:
                held.close()

    @contextmanager
    def _explained(self, file: StoredFile) -> Iterator[None]:
        """Only the file's own faults are blamed on it. Skipping it for any other would lose good events."""
        url = self._store.url_of(file.key)
        way_out = f'Mend the cause, or go on without the file by adding "{file.key}" to skip_files.'
        try:
            yield
        except FileNotFoundError:
            raise FileVanishedError(f"{url} was deleted while it was read.") from None
        except (ColdFileError, DeniedError) as error:
            if isinstance(error, DeniedError) and self._others_are_denied(file):
                raise
            raise UnreadableFileError(f"{error} {way_out}") from None
        except (pa.ArrowException, OSError) as error:
            number = errno.ENOMEM if isinstance(error, MemoryError) else getattr(error, "errno", None)
            if number in _FAULTS_OF_THE_MACHINE:
                raise StorageError(
                    f"This machine failed while it read {url}: {os.strerror(number)}. "
                    "Check its memory, its disks and the temporary folder (TMPDIR), and run again."
                ) from None
            cause = str(error).strip().rstrip(".")
            if "magic bytes" in cause or "file size is" in cause:
                cause = "it is cut off, or is not Parquet"
            raise UnreadableFileError(f"Cannot read {url}: {cause}. {way_out}") from None

    def _others_are_denied(self, file: StoredFile) -> bool:
        """Then the user lacks a right, and the file is not at fault."""
        listed = self._store.files(file.key.partition("/")[0])
        others = list(islice((other for other in listed if other.key != file.key and not other.cold), _OTHERS_TRIED))
        for other in others:
            with suppress(DeniedError, ColdFileError, FileVanishedError), self._store.open(other.key):
                return False
        return bool(others)


def _chunk_rows(rows: int, size: int) -> int:
    """How many rows make a chunk, if `rows` take `size` bytes."""
    return max(1, min(_CHUNK_ROWS, _CHUNK_BYTES * rows // max(1, size)))


def _as_text(columns: pa.RecordBatch) -> pa.RecordBatch:
    arrays = []
    for name in COLUMNS.values():
        array = columns[name]
        try:
            if array.type != pa.string():
                array = array.cast(pa.binary()).view(pa.string())
            if np.frombuffer(array.buffers()[2], np.uint8).max(initial=0) > _LAST_ASCII:
                array.validate(full=True)
        except pa.ArrowNotImplementedError:
            raise pa.ArrowInvalid(f"its column {name} holds {array.type}, not text") from None
        except pa.ArrowInvalid:  # shippers cut events in the middle of a character; the bytes stay readable as \xNN
            texts = array.view(pa.binary()).to_pylist()
            array = pa.array([text and text.decode(errors="backslashreplace") for text in texts], pa.string())
        arrays.append(array)
    return pa.record_batch(arrays, names=list(COLUMNS))


def _drain(chunks: list[_Chunk]) -> pa.Table:
    """Empties the list, so that the table alone keeps the text alive."""
    texts = pa.Table.from_batches([chunk.columns for chunk in chunks])
    keys = pl.Series([chunk.key for chunk in chunks]).to_arrow().cast(pa.string())
    chunk_of_row = np.repeat(np.arange(len(chunks), dtype=np.int32), [len(chunk.columns) for chunk in chunks])
    rows = np.concatenate([np.arange(chunk.first_row, chunk.first_row + len(chunk.columns)) for chunk in chunks])
    chunks.clear()
    files = pa.DictionaryArray.from_arrays(pl.Series(chunk_of_row).to_arrow(), keys, safe=False)
    return texts.append_column("source_file", files).append_column("source_row", pl.Series(rows).to_arrow())
