"""Holds decoded pieces until their columns are settled: in memory at first, and then in a temporary file."""

import mmap
import os
import pickle
import tempfile
import threading
from contextlib import ExitStack
from functools import cached_property
from typing import IO, NamedTuple

import pyarrow as pa

from cx_pipeline.flatten.kernels.interface import Ints
from cx_pipeline.flatten.pieces import Piece
from cx_pipeline.flatten.row_groups import Part
from cx_pipeline.storage.local import explained_os_errors

MEMORY_BYTES = 256 << 20

_LARGE_BYTES = 768 << 20
_ALIGNMENT = 64


class _Stored(NamedTuple):
    pickled: bytes
    spans: list[slice]
    """Where its arrays are in the file."""


class Spool(ExitStack):
    """Thread-safe. The file has no name, so it is gone however the process ends."""

    def __init__(self) -> None:
        super().__init__()
        # Arrow would keep what decoding has freed, and the later tables cannot use it: Polars allocates for itself.
        self.callback(pa.default_memory_pool().release_unused)
        self._lock = threading.Lock()
        self._pieces: list[Piece | _Stored] = []
        self.callback(lambda: self._pieces.clear())
        self.size = 0

    def put(self, piece: Piece) -> int:
        """Returns the piece's number."""
        with self._lock, explained_os_errors("write to", tempfile.gettempdir()):
            self.size += piece.size
            self._pieces.append(piece if self.size <= MEMORY_BYTES else self._stored(piece))
            if self.size > _LARGE_BYTES:  # keeping a small share in memory saves little time
                self._pieces = [self._stored(one) if isinstance(one, Piece) else one for one in self._pieces]
            return len(self._pieces) - 1

    def part(self, number: int, rows: slice, targets: Ints) -> Part:
        """Rows in the file are copied out, since a mapping would keep far more than their pages in memory."""
        if isinstance(held := self._pieces[number], Piece):
            return Part.of(held, rows, targets)
        mapped = memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        piece = pickle.loads(held.pickled, buffers=[mapped[span] for span in held.spans])
        return Part.of(piece, rows, targets).copy()

    def _stored(self, piece: Piece) -> _Stored:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(piece, protocol=5, buffer_callback=buffers.append)
        return _Stored(pickled, [self._append(buffer.raw()) for buffer in buffers])

    def _append(self, content: memoryview) -> slice:
        start = self._file.seek(-self._file.tell() % _ALIGNMENT, os.SEEK_CUR)
        self._file.write(content)
        self._file.flush()
        return slice(start, start + len(content))

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(prefix="cx_pipeline-"))
