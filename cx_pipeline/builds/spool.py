"""Holds decoded pieces until their columns are settled: in memory at first, and then in a temporary file."""

import io
import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import IO

import polars as pl

from cx_pipeline.storage.local import explained_os_errors

MEMORY_BYTES = 192 << 20


class Spool(ExitStack):
    """Thread-safe. The file has no name, so it is gone however the process ends."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._in_memory = 0
        self._on_disk = 0

    def put(self, frame: pl.DataFrame, size: int) -> Callable[[], pl.DataFrame]:
        """Returns the function that gives the frame back, once."""
        with self._lock:
            if self._in_memory + size <= MEMORY_BYTES:
                self._in_memory += size
                return [frame].pop
        content = frame.write_ipc(None).getbuffer()
        with self._lock, explained_os_errors("write to", tempfile.gettempdir()):
            start, length = self._on_disk, len(content)
            self._on_disk += length
            self._file.write(content)
            self._file.flush()
        return lambda: pl.read_ipc(io.BytesIO(os.pread(self._file.fileno(), length, start)))

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(prefix="cx_pipeline-"))
