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

_ALIGNMENT = 64


class _Stored(NamedTuple):
    pickled: bytes
    spans: list[slice]
    """Where its arrays are in the file."""


Ticket = Piece | _Stored


class Spool(ExitStack):
    """Thread-safe. The file has no name, so it is gone however the process ends."""

    def __init__(self) -> None:
        super().__init__()
        # Arrow would keep what decoding has freed, and the later tables cannot use it: Polars allocates for itself.
        self.callback(pa.default_memory_pool().release_unused)
        self._lock = threading.Lock()
        self.size = 0

    def put(self, piece: Piece) -> Ticket:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(piece, protocol=5, buffer_callback=buffers.append)
        with self._lock, explained_os_errors("write to", tempfile.gettempdir()):
            self.size += len(pickled) + sum(len(buffer.raw()) for buffer in buffers)
            if self.size <= MEMORY_BYTES:
                return piece
            return _Stored(pickled, [self._append(buffer.raw()) for buffer in buffers])

    def part(self, ticket: Ticket, rows: slice, targets: Ints) -> Part:
        """Rows in the file are copied out, since a mapping would keep far more than their pages in memory."""
        if isinstance(ticket, Piece):
            return Part.of(ticket, rows, targets)
        mapped = memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        piece = pickle.loads(ticket.pickled, buffers=[mapped[span] for span in ticket.spans])
        return Part.of(piece, rows, targets).copy()

    def _append(self, content: memoryview) -> slice:
        start = self._file.seek(-self._file.tell() % _ALIGNMENT, os.SEEK_CUR)
        self._file.write(content)
        self._file.flush()
        return slice(start, start + len(content))

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(prefix="cx_pipeline-"))
