"""Where files are kept until they are uploaded. A stream uses `batch_dir`, which outlives the process."""

import fcntl
import itertools
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cx_pipeline.errors import SettingsError, StorageError
from cx_pipeline.storage.local import explained_os_errors, flush_to_disk


class StagingArea(ABC):
    """Chooses the local path of each new file, and is told when that file is complete."""

    @abstractmethod
    def new_file(self, partition: str) -> Path: ...

    @abstractmethod
    def new_rejects_file(self) -> Path: ...

    @abstractmethod
    def finished(self, path: Path) -> None: ...


class BatchFolder(StagingArea):
    """A file is `k1=v1+k2=v2+<epoch>_<n>_<run>.open`, then `.done`. The name gives its key in the table."""

    def __init__(self, root: Path, on_finished: Callable[[], None]) -> None:
        self.root = root
        self._rejects = root / "rejects"
        self._on_finished = on_finished
        self._run = secrets.token_hex(6)
        self._numbers = itertools.count()

    @contextmanager
    def locked_for(self, export: str) -> Iterator[None]:
        """Locks the folder against other processes, and refuses if it still holds another export's files."""
        with explained_os_errors("write to", self.root):
            self._rejects.mkdir(parents=True, exist_ok=True)
            lock = (self.root / ".lock").open("a+", encoding="utf-8")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise StorageError(
                    f"Another process is using the batch_dir {self.root}. Stop it, or give each its own folder."
                ) from None
            lock.seek(0)
            if (owner := lock.read()) != export:
                if owner and (self.done_files() or self.done_rejects()):
                    raise SettingsError(
                        f"The batch_dir {self.root} holds files of the export {owner}. "
                        f"Run that export to upload them, or give {export} a batch_dir of its own."
                    )
                lock.truncate(0)
                lock.write(export)
                lock.flush()
            yield

    def recover(self) -> list[Path]:
        """Sets aside, as `.cut`, the files that a killed process left without a footer."""
        with explained_os_errors("write to", self.root):
            for path in self._rejects.glob("*.open"):
                self.finished(path)  # JSON Lines has no footer, so the file is still readable
            return [path.rename(path.with_suffix(".cut")) for path in sorted(self.root.glob("*.open"))]

    def new_file(self, partition: str) -> Path:
        return self.root / f"{partition}/{self._new_name()}".lstrip("/").replace("/", "+")

    def new_rejects_file(self) -> Path:
        return self._rejects / self._new_name()

    def _new_name(self) -> str:
        return f"{time.time():.0f}_{next(self._numbers)}_{self._run}.open"

    def finished(self, path: Path) -> None:
        with explained_os_errors("write", path):
            flush_to_disk(path)
            path.rename(path.with_suffix(".done" if path.parent == self.root else ".jsonl"))
        self._on_finished()

    def done_files(self) -> dict[Path, str]:
        """Maps each finished file to its key. A name that could point outside the table is not ours and is skipped."""
        found = {path: path.stem.split("+") for path in sorted(self.root.glob("*.done"))}
        return {
            path: "/".join(parts) + ".parquet"
            for path, parts in found.items()
            if all("=" in folder for folder in parts[:-1])
        }

    def done_rejects(self) -> list[Path]:
        return sorted(self._rejects.glob("*.jsonl"))
