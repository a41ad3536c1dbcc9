"""Holds decoded pieces until their columns are settled: in memory at first, and then in a temporary file."""

import mmap
import pickle
import tempfile
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from cx_pipeline.flatten.pieces import Piece
from cx_pipeline.storage.local import explained_os_errors

MEMORY_BYTES = 256 << 20

_ALIGNMENT = 64


class Ticket(NamedTuple):
    pickled: bytes
    spans: list[slice]
    """Where its arrays are. What lies past MEMORY_BYTES is in the file."""


class Spool(ExitStack):
    """Thread-safe. The file has no name, so it is gone however the process ends."""

    def __init__(self) -> None:
        super().__init__()
        # Arrow would keep what decoding has freed, and the later tables cannot use it: Polars allocates for itself.
        self.callback(pa.default_memory_pool().release_unused)
        self._lock = threading.Lock()
        self._memory = np.empty(MEMORY_BYTES, np.uint8)
        self._is_on_disk = False
        self.size = 0

    def put(self, piece: Piece) -> Ticket:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(piece, protocol=5, buffer_callback=buffers.append)
        return Ticket(pickled, [self._append(buffer.raw()) for buffer in buffers])

    def get(self, tickets: Iterable[Ticket]) -> list[Piece]:
        """Nothing is copied. The file is mapped anew each time, so that its pages leave memory with the pieces."""
        mapped = memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) if self._is_on_disk else b"")
        return [
            pickle.loads(
                pickled, buffers=[(mapped if span.stop > MEMORY_BYTES else self._memory)[span] for span in spans]
            )
            for pickled, spans in tickets
        ]

    def _append(self, content: memoryview) -> slice:
        with self._lock, explained_os_errors("write to", tempfile.gettempdir()):
            span = slice(self.size, self.size + len(content))
            self.size += len(content) + -len(content) % _ALIGNMENT
            if span.stop > MEMORY_BYTES:
                self._file.seek(span.start)
                self._file.write(content)
                self._file.flush()
                self._is_on_disk = True
                return span
        self._memory[span] = content
        return span

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(prefix="cx_pipeline-"))
