"""Holds decoded pieces until their columns are settled: in memory at first, and then in a temporary file."""

import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import IO

import polars as pl
import pyarrow as pa

from cx_pipeline.fields.kinds import RARE
from cx_pipeline.flatten.packed import Packed
from cx_pipeline.storage.local import explained_os_errors

MEMORY_BYTES = 208 << 20

_LARGE_ROW_BYTES = 1024


class Spool(ExitStack):
    """Thread-safe. The file has no name, so it is gone however the process ends."""

    def __init__(self) -> None:
        super().__init__()
        # Arrow would keep what decoding has freed, and the later tables cannot use it: Polars allocates for itself.
        self.callback(pa.default_memory_pool().release_unused)
        self._lock = threading.Lock()
        self._on_disk = 0
        self.size = 0
        """The bytes in memory of all the frames put so far."""

    def put(self, packed: Packed) -> Callable[[], pl.DataFrame]:
        """Returns the function that gives the rows back, unpacked, once."""
        own, shared = packed.own, packed.shared
        # Polars counts a text column's bytes, but not the 16 that each of its cells takes, null or not.
        size = int(own.estimated_size()) + 16 * own.height * own.dtypes.count(pl.String())
        # Large rows and ever-new keys take the most memory to decode, and beside that the least time to store.
        is_costly = size >= _LARGE_ROW_BYTES * own.height or any(
            values.name.startswith(RARE) and values.count() * 2 > own.height for values in own.get_columns()
        )
        with self._lock:
            self.size += size
            if self.size <= MEMORY_BYTES and not is_costly:
                held = [packed]
                return lambda: held.pop().unpacked()
        content = own.write_ipc(None).getbuffer()
        with self._lock, explained_os_errors("write to", tempfile.gettempdir()):
            start, length = self._on_disk, len(content)
            self._on_disk += length
            self._file.write(content)
            self._file.flush()
        return lambda: Packed(pl.read_ipc(os.pread(self._file.fileno(), length, start)), shared).unpacked()

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(prefix="cx_pipeline-"))
