"""The ledger of an `events` hour: the source files that its rows came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

import msgspec

from cx_pipeline.lake.versions import fingerprint
from cx_pipeline.settings.model import Settings
from cx_pipeline.storage import StoredFile


class SourceEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    key: str
    size: int
    version: str
    rows: int
    """As the file's footer states."""
    generation: int
    """Counts the hour's builds: a file with a higher one was first seen later."""
    retained: bool = False
    """The file has gone from the source, or is skipped, and its rows stay."""
    dropped: int = 0
    """Retained rows that gave way to their twins in later files."""


class EventsLedger(msgspec.Struct, frozen=True, omit_defaults=True):
    files: tuple[SourceEntry, ...] = ()
    skipped: tuple[str, ...] = ()
    new_columns: tuple[str, ...] = ()
    """Those that this commit's build claimed."""
    has_twins: bool = False
    """A side file records which rows have already stood in for a retained one."""

    @property
    def rows(self) -> int:
        return sum(entry.rows - entry.dropped for entry in self.files)


@dataclass(frozen=True)
class Listing:
    """An hour's source files, as the settings would have them read."""

    files: list[StoredFile]
    skipped: tuple[str, ...]
    fingerprint: int

    @classmethod
    def of(cls, listed: Sequence[StoredFile], settings: Settings) -> Self:
        files, skipped = [], []
        for file in listed:
            if any(_is_named_by(file.key, pattern) for pattern in settings.skip_files):
                skipped.append(file.key)
            else:
                files.append(file)
        parts = [settings.on_source_loss, *skipped, *(f"{file.key} {file.size} {file.version}" for file in files)]
        return cls(files, tuple(skipped), fingerprint(parts))

    def __bool__(self) -> bool:
        return bool(self.files or self.skipped)

    def unread(self, ledger: EventsLedger) -> list[StoredFile]:
        """The files that are new, changed, or back after they had gone."""
        read = {(entry.key, entry.size, entry.version) for entry in ledger.files if not entry.retained}
        return [file for file in self.files if (file.key, file.size, file.version) not in read]


def _is_named_by(key: str, pattern: str) -> bool:
    """A pattern is a key, its last parts, or a whole path or URL; with shell wildcards or without."""
    return pattern.endswith(f"/{key}") or fnmatchcase(key, pattern) or fnmatchcase(key, f"*/{pattern}")
