"""Brings rows with the same keys together, in bounded memory however many there are."""

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import IO, Literal

import polars as pl

from cx_pipeline.storage.local import explained_os_errors

PART_BYTES = 8 << 20
"""Grouping or joining a part takes about ten times as much."""

_BUCKETS = 128
_MOST_SPLITS = 2  # the rows of one key never come apart


class Spill(ExitStack):
    """Rows wait in memory at first, and then in a temporary file that has no name, in buckets by their keys."""

    def __init__(self, keys: Sequence[str], buckets: int = _BUCKETS, splits: int = 0) -> None:
        super().__init__()
        self._keys, self._buckets, self._splits = keys, min(buckets, _BUCKETS), splits
        self._held: list[bytes] = []
        self._held_bytes = 0
        self._spans: dict[object, list[tuple[int, int]]] = defaultdict(list)
        self._sizes: Counter[object] = Counter()

    def add(self, rows: pl.DataFrame) -> None:
        """A frame may leave out columns other than the keys, which are then null."""
        self._held.append(_encoded(rows))
        self._held_bytes += len(self._held[-1])
        if self._held_bytes > PART_BYTES and self._keys and self._splits < _MOST_SPLITS:
            self._flush()

    def parts(self) -> Iterator[pl.DataFrame]:
        """All rows, in frames that each hold every row of their keys."""
        if self._held and self._spans:
            self._flush()
        elif self._held:
            yield self._take()
        for spans, size in self._joined_buckets():
            frames = (pl.read_ipc_stream(os.pread(self._file.fileno(), length, start)) for start, length in spans)
            if size <= PART_BYTES:
                yield pl.concat(frames, how="diagonal")
                continue
            with Spill(self._keys, 2 + size * 2 // PART_BYTES, self._splits + 1) as inner:
                for frame in frames:
                    inner.add(frame)
                yield from inner.parts()

    def _joined_buckets(self) -> list[tuple[list[tuple[int, int]], int]]:
        """Small ones share a part, since each part has a cost of its own."""
        parts: list[tuple[list[tuple[int, int]], int]] = []
        for bucket, spans in self._spans.items():
            size = self._sizes[bucket]
            if parts and parts[-1][1] + size <= PART_BYTES:
                parts[-1] = parts[-1][0] + spans, parts[-1][1] + size
            else:
                parts.append((spans, size))
        return parts

    def _take(self) -> pl.DataFrame:
        held, self._held, self._held_bytes = self._held, [], 0
        return pl.concat(map(pl.read_ipc_stream, held), how="diagonal")

    def _flush(self) -> None:
        rows = self._take()
        buckets = rows.select(self._keys).hash_rows(seed=self._splits) % self._buckets
        with explained_os_errors("write to", tempfile.gettempdir()):
            for bucket, some in rows.group_by(buckets.alias("the bucket")):
                self._spans[bucket].append((self._file.tell(), self._file.write(_encoded(some, "lz4"))))
                self._sizes[bucket] += int(some.estimated_size())
            self._file.flush()

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(prefix="cx_pipeline-"))


def in_parts(frames: Iterable[pl.DataFrame], keys: Sequence[str]) -> Iterator[pl.DataFrame]:
    with Spill(keys) as spill:
        for frame in frames:
            spill.add(frame)
        yield from spill.parts()


def _encoded(rows: pl.DataFrame, compression: Literal["uncompressed", "lz4"] = "uncompressed") -> bytes:
    """A copy of just these values. In a frame, a few short texts can keep a whole batch in memory."""
    return rows.write_ipc_stream(None, compression=compression, compat_level=pl.CompatLevel.oldest()).getvalue()
