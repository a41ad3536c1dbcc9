"""A local folder as a store."""

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cx_pipeline.errors import FileVanishedError, StorageError
from cx_pipeline.storage.store import ByteRanges, Store, StoredFile

_ADVICE = {
    errno.ENOSPC: " Free some space and run again; nothing is lost.",
    errno.EACCES: " Check the folder's permissions.",
}


@contextmanager
def explained_os_errors(action: str, path: Path | str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise FileVanishedError(f"Cannot {action} {path}: it does not exist.") from None
    except OSError as error:
        advice = _ADVICE.get(error.errno or 0, "")
        raise StorageError(f"Cannot {action} {path}: {error.strerror or error}.{advice}") from None


class LocalStore(Store):
    def __init__(self, root: Path) -> None:
        self._root = root
        self.url = str(root)

    def child(self, folder: str) -> "LocalStore":
        return LocalStore(self._root / folder)

    def files(self, folder: str = "", starting: str = "", after: str = "") -> Iterator[StoredFile]:
        for entry in self._entries(folder, starting):
            key = f"{folder}/{entry.name}" if folder else entry.name
            if entry.is_dir():
                if f"{key}/" >= after[: len(key) + 1]:
                    yield from self.files(key, after=after)
                continue
            if key <= after:
                continue
            with suppress(FileVanishedError), explained_os_errors("list", entry.path):
                status = entry.stat()
                yield StoredFile(key, status.st_size, str(status.st_mtime_ns), status.st_mtime)

    def folders(self, folder: str = "") -> list[str]:
        return sorted(entry.name for entry in self._entries(folder) if entry.is_dir())

    def _entries(self, folder: str, starting: str = "") -> list[os.DirEntry[str]]:
        path = self._root / folder
        with suppress(FileVanishedError), explained_os_errors("list", path), os.scandir(path) as entries:
            wanted = (entry for entry in entries if entry.name.startswith(starting))
            return sorted(wanted, key=lambda entry: f"{entry.name}/" if entry.is_dir() else entry.name)
        return []

    @contextmanager
    def open(self, key: str) -> Iterator[BinaryIO]:
        with explained_os_errors("read", self._root / key):
            stream = (self._root / key).open("rb")
        with stream:
            yield stream

    @contextmanager
    def local_parquet(self, file: StoredFile, wanted: Callable[[Path], ByteRanges]) -> Iterator[Path]:
        path = self._root / file.key
        with explained_os_errors("read", path):
            status = path.stat()
        if (status.st_size, str(status.st_mtime_ns)) != (file.size, file.version):
            raise FileVanishedError(f"{path} changed after it was listed.")
        yield path

    def write(self, key: str, data: bytes) -> None:
        with self.create(key) as hidden:
            hidden.write_bytes(data)

    def move_in(self, path: Path, key: str) -> None:
        with self.create(key) as hidden:
            try:
                hidden.hardlink_to(path)
            except OSError:  # another file system
                shutil.copyfile(path, hidden)
        path.unlink()

    def write_new(self, key: str, data: bytes) -> bool:
        with self._hidden_file(key) as (hidden, target):
            hidden.write_bytes(data)
            flush_to_disk(hidden)
            try:
                target.hardlink_to(hidden)  # unlike a rename, it never replaces a file
            except FileExistsError:
                return False
        return True

    @contextmanager
    def create(self, key: str) -> Iterator[Path]:
        with self._hidden_file(key) as (hidden, target):
            yield hidden
            flush_to_disk(hidden)
            hidden.replace(target)

    @contextmanager
    def _hidden_file(self, key: str) -> Iterator[tuple[Path, Path]]:
        """A temporary path beside the key's own path, and that path."""
        target = self._root / key
        hidden = target.with_name(f".{target.name[:200]}.{secrets.token_hex(4)}.tmp")
        with explained_os_errors("write", target):
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield hidden, target
            finally:
                hidden.unlink(missing_ok=True)
            flush_to_disk(target.parent)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with explained_os_errors("delete", self._root / key):
                (self._root / key).unlink(missing_ok=True)

    def delete_empty_folders(self, keys: Iterable[str]) -> None:
        for folder in sorted({folder for key in keys for folder in Path(key).parents[:-1]}, reverse=True):
            with suppress(OSError):  # it holds other files
                (self._root / folder).rmdir()


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
