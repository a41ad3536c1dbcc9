"""Turns the failures of deltalake and Polars on lake files into errors that a user can act on."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
from deltalake.exceptions import DeltaError

from cx_pipeline.errors import FileVanishedError, LakeError, StorageError

_NOT_FOUND = re.compile(r"No such file or directory|404 Not Found|NoSuchKey|Object at location .* not found")
_BROKEN_PARQUET = re.compile(r"parquet: |File out of specification")
_FULL = "No space left on device"


@contextmanager
def explained_engine_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, DeltaError, pl.exceptions.ComputeError) as error:
        # A server's reply can repeat the access key, so its body is left out.
        cause = " ".join(re.split(r"<\?xml|<Error>", str(error))[0].split())[:400].rstrip(". :")
        if isinstance(error, FileNotFoundError) or _NOT_FOUND.search(cause):
            raise FileVanishedError(f"A file of {url} is gone: {cause}.") from None
        if _FULL in cause:
            raise StorageError(f"Cannot write {url}: {_FULL}. Free some space and run again.") from None
        if not isinstance(error, pl.exceptions.ComputeError):
            raise StorageError(f"Cannot use {url}: {cause}.") from None
        if _BROKEN_PARQUET.search(cause):
            raise LakeError(f"A file of {url} is damaged: {cause}. Rebuild its hour with `run --force`.") from None
        raise
