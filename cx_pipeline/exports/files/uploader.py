"""Moves finished files to their store. A file's key never changes, so a repeated upload cannot double its rows."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from cx_pipeline.errors import StorageError
from cx_pipeline.storage import Store
from cx_pipeline.storage.local import explained_os_errors

_PARALLEL_UPLOADS = 8


class Upload(NamedTuple):
    path: Path
    store: Store
    key: str


@retry(
    retry=retry_if_exception_type(StorageError),
    stop=stop_after_attempt(3),
    wait=wait_exponential(multiplier=0.2),
    reraise=True,
)
def _move(upload: Upload) -> None:
    with explained_os_errors("upload", upload.path):
        upload.store.move_in(upload.path, upload.key)


def move_all(uploads: Sequence[Upload]) -> None:
    """One bad file does not hold up the others, but a store that fails them all is given up on early."""
    errors: list[StorageError] = []

    def attempt(upload: Upload) -> None:
        if len(errors) < _PARALLEL_UPLOADS:
            try:
                _move(upload)
            except StorageError as error:
                errors.append(error)

    with ThreadPoolExecutor(_PARALLEL_UPLOADS) as pool:
        list(pool.map(attempt, uploads))
    if errors:
        raise errors[0]


@contextmanager
def uploading_in_background(
    pending: Callable[[], list[Upload]], wake: threading.Event, retry_seconds: float, notify: Callable[[str], None]
) -> Iterator[None]:
    """Uploads at once, whenever `wake` is set, and after the block. A failure is raised only once that has ended."""
    ending = threading.Event()

    def keep_uploading() -> None:
        while True:
            wake.clear()
            is_last = ending.is_set()
            try:
                move_all(pending())
            except StorageError as error:
                kept = f"{error} The finished files stay in batch_dir"
                if ending.is_set():
                    raise StorageError(f"{kept}, and the next run uploads them.") from None
                notify(f"{kept}, and will be tried again.")
                ending.wait(retry_seconds)
            else:
                if is_last:
                    return
                wake.wait()

    with ThreadPoolExecutor(1) as pool:
        background = pool.submit(keep_uploading)
        try:
            yield
        finally:
            ending.set()
            wake.set()
            background.result()
