"""Local copies of lake files that are on S3. A build reads each new file for every derived table, check and preview."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from cx_pipeline.concurrency import map_requests
from cx_pipeline.storage import Store
from cx_pipeline.storage.local import LocalStore, explained_os_errors
from cx_pipeline.storage.scratch import scratch_folder

_MOST_BYTES = 1 << 30
LARGEST_DOWNLOAD = 4 << 20  # from a larger file, it is quicker to fetch just the columns that a query needs


class LocalCopies:
    """Data files never change, so a copy is never out of date. Outside `kept`, none is made."""

    def __init__(self) -> None:
        self._folder: Path | None = None
        self._urls: set[str] = set()
        self._bytes = 0

    @contextmanager
    def kept(self) -> Iterator[None]:
        with scratch_folder() as self._folder:
            try:
                yield
            finally:
                self._folder, self._urls, self._bytes = None, set(), 0

    def keep(self, store: Store, key: str, path: Path) -> None:
        """Takes a file that is about to be uploaded."""
        if (copy := self._copy_of(store)) and self._reserve(path.stat().st_size):
            target = Path(copy.url_of(key))
            target.parent.mkdir(parents=True, exist_ok=True)
            target.hardlink_to(path)
            self._urls.add(store.url_of(key))

    def nearest(self, store: Store, sizes: Mapping[str, int | None]) -> Store:
        """A local store if it holds all the files, once the small ones are fetched. Otherwise `store` itself."""
        if not (copy := self._copy_of(store)):
            return store
        absent = {key: size for key, size in sizes.items() if store.url_of(key) not in self._urls}
        small = [size for size in absent.values() if size is not None and size <= LARGEST_DOWNLOAD]
        if len(small) < len(absent) or not self._reserve(sum(small)):
            return store

        def download(key: str) -> None:
            target = Path(copy.url_of(key))
            with explained_os_errors("write", target):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(store.read(key))
            self._urls.add(store.url_of(key))

        map_requests(download, absent)
        return copy

    def _copy_of(self, store: Store) -> Store | None:
        if self._folder is None or isinstance(store, LocalStore):
            return None
        return LocalStore(self._folder / store.url.rpartition("/")[2])

    def _reserve(self, size: int) -> bool:
        if fits := self._bytes + size <= _MOST_BYTES:
            self._bytes += size
        return fits
