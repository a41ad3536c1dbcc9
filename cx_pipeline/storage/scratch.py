"""Local folders that last for one run. What a killed run leaves, the next one deletes."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cx_pipeline.storage.local import explained_os_errors

_PREFIX = "cx_pipeline-scratch-"


@contextmanager
def scratch_folder(inside: str | None = None) -> Iterator[Path]:
    """A folder is locked for as long as its process lives, so one that can be locked is abandoned."""
    parent = Path(inside or tempfile.gettempdir())
    with ExitStack() as stack:
        with explained_os_errors("write to", parent):
            parent.mkdir(parents=True, exist_ok=True)
            for other in parent.glob(f"{_PREFIX}*"):
                with suppress(OSError), _locked(other):
                    shutil.rmtree(other)
            # Hidden until it is locked, or another run could take it for abandoned.
            hidden = Path(tempfile.mkdtemp(prefix=f".{_PREFIX}", dir=parent))
            stack.enter_context(_locked(hidden))
            folder = hidden.rename(parent / hidden.name.removeprefix("."))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
