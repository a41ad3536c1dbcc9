"""What every kind of storage can do."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import takewhile
from os.path import commonprefix
from pathlib import Path
from typing import Any, BinaryIO

ByteRanges = list[tuple[int, int]]
"""Pairs of offset and length."""

_TOKENS = {"AWS_SESSION_TOKEN", "AWS_TOKEN"}


@dataclass(frozen=True, slots=True)
class StoredFile:
    key: str
    """The path below the store's root."""
    size: int
    version: str
    """The ETag, or the modification time in nanoseconds."""
    modified: float
    """Seconds since the epoch."""
    cold: bool = False
    """In a storage class that needs a restore before it can be read."""


class Store(ABC):
    """A folder or an S3 prefix. Keys use `/`. Failures are StorageErrors that name the cause."""

    url: str

    def url_of(self, key: str) -> str:
        return f"{self.url.rstrip('/')}/{key}" if key else self.url

    @abstractmethod
    def child(self, folder: str) -> "Store":
        """The store rooted at a folder of this one."""

    @abstractmethod
    def files(self, folder: str = "", starting: str = "", after: str = "") -> Iterator[StoredFile]:
        """Every file below the folder, at any depth, lazily and in the order of their keys. A missing folder has none.

        With `starting`, only what is in the folder under a name that starts so. With `after`, only later keys.
        """

    def files_between(self, folder: str, first: str, last: str) -> Iterator[StoredFile]:
        """The files below the subfolders from `first` to `last`, which are paths in the folder, in one listing."""
        # Told to start after a folder's name without its slash, SeaweedFS skips the whole folder.
        start, end = f"{folder}/{first}/" if first else f"{folder}/", f"{folder}/{last}/\U0010ffff"
        parent, _, starting = commonprefix([start, end]).rpartition("/")  # noqa: RUF071
        return takewhile(lambda file: file.key < end, self.files(parent, starting, after=start))

    @abstractmethod
    def folders(self, folder: str = "") -> list[str]:
        """The sorted names of the folders directly inside."""

    def partition_values(self, name: str, folder: str = "") -> list[str]:
        """The values of the `name=value` folders directly inside."""
        pairs = (child.partition("=") for child in self.folders(folder))
        return [value for key, _, value in pairs if key == name and value]

    @abstractmethod
    def open(self, key: str) -> AbstractContextManager[BinaryIO]:
        """The file as a forward-only stream. Raises FileVanishedError when it is not there."""

    def read(self, key: str) -> bytes:
        with self.open(key) as stream:
            return stream.read()

    @abstractmethod
    def local_parquet(self, file: StoredFile, wanted: Callable[[Path], ByteRanges]) -> AbstractContextManager[Path]:
        """A local path that holds at least the Parquet file's footer and the ranges that `wanted` reads from it."""

    @abstractmethod
    def write(self, key: str, data: bytes) -> None:
        """Durable on return, and seen whole or not at all."""

    @abstractmethod
    def write_new(self, key: str, data: bytes) -> bool:
        """Like `write`, unless the key exists. Of writers at the same moment, exactly one gets True."""

    @abstractmethod
    def create(self, key: str) -> AbstractContextManager[Path]:
        """Like `write`, from what the block writes to a local path."""

    @abstractmethod
    def move_in(self, path: Path, key: str) -> None:
        """Like `write`, from a local file, which is gone afterwards."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Keys that do not exist are no error."""

    def delete_empty_folders(self, keys: Iterable[str]) -> None:  # noqa: B027
        """Those that held these keys. Only a disk has folders apart from their files."""

    def region(self) -> str | None:
        """The bucket's, if the server names one."""
        return None

    def harmful_rules(self) -> list[str]:
        """A sentence on each setting of the bucket that would harm a lake here."""
        return []

    def engine_options(self) -> dict[str, str]:
        """How Polars and PyArrow reach the store. They hold credentials: never log them."""
        return {}

    def polars_arguments(self) -> dict[str, Any]:
        """For a scan of the store's files."""
        options = self.engine_options()
        if "aws_access_key_id" in options and "aws_session_token" not in options and _TOKENS & os.environ.keys():
            # Polars would send the environment's token with these keys, unless it gets them from a function.
            keys = {name: options.pop(name) for name in ("aws_access_key_id", "aws_secret_access_key")}
            return {"storage_options": options, "credential_provider": lambda: (keys, None)}
        return {"storage_options": options or None, "credential_provider": None}
