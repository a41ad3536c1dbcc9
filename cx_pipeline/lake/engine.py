"""A DuckDB connection that works in UTC, in bounded memory, and downloads nothing."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import duckdb

from cx_pipeline.errors import FileVanishedError, UsageError
from cx_pipeline.storage.local import explained_os_errors

Result = TypeVar("Result")

_MEMORY_LIMIT = "1GB"
_VANISHED = re.compile(r"No files found that match|No such file or directory|FileNotFoundError")
_OUR_FILES = re.compile(r"team_id=.*\.parquet")
_MORE_MEMORY = "Narrow the range or the columns, or start the query with SET memory_limit = '8GB';"


@contextmanager
def connect(scratch: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """What does not fit in memory spills to `scratch`. DuckDB's errors leave the block as ours."""
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "memory_limit": _MEMORY_LIMIT,
        "temp_directory": str(scratch / "spill"),
    }
    with explained_os_errors("write to", scratch), duckdb.connect(config=config) as connection:
        connection.execute(
            "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian';"
            "SET enable_progress_bar = false; SET python_enable_replacements = false"
        )
        try:
            yield connection
        except (duckdb.Error, OSError) as error:  # an Arrow reader hands DuckDB's errors on as OSError
            message = str(error).strip()
            if message.startswith("Traceback"):  # from reading S3; its last line is the cause
                message = message.splitlines()[-1]
            if _VANISHED.search(message) and _OUR_FILES.search(message):
                raise FileVanishedError(f"A file is gone: {message.splitlines()[0]}") from None
            if message.startswith("Out of Memory"):
                raise UsageError(f"{message.splitlines()[0]} {_MORE_MEMORY}") from None
            raise UsageError(message) from None


def interruptible(connection: duckdb.DuckDBPyConnection, work: Callable[[], Result]) -> Result:
    """Lets Ctrl-C stop DuckDB, which does not notice it while it makes an Arrow result."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        try:
            while not running.done():  # Polars' signal handler would resume a wait that has no timeout
                wait([running], timeout=0.1)
            return running.result()
        finally:
            while not running.done():
                connection.interrupt()
                wait([running], timeout=0.1)
