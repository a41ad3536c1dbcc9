"""How a period grows: which rows its last commits added, and which of its small files are merged as they pile up.

Data files never change, so the `files_mark` of a period names its rows. Only a commit that writes a `Growth` vouches
for them. Whatever else replaces a file, such as a rewrite or another tool, leaves a mark that no ledger knows.
"""

from collections.abc import Collection, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from cx_pipeline.lake.versions import files_mark

MOST_FILES = 32
"""Of one team's period, until size splits it."""

_FULL_FILE_BYTES = 128 << 20
_TINY_FILE_BYTES = 256 << 10
_MOST_TINY_FILES = 8
_MOST_GAINS = 64


class Gain(msgspec.Struct, frozen=True):
    """A commit that added the rows of some source files, and left every other row as it was."""

    before: int
    """The period's `files_mark`."""
    source_files: list[str]
    data_files: list[str]
    """Those that hold the rows now. After a merge, they hold other rows too."""


class Growth(msgspec.Struct, frozen=True):
    mark: int = 0
    """The period's `files_mark` after the last gain."""
    gains: tuple[Gain, ...] = ()

    def since(self, mark: int, files: Collection[str]) -> Gain | None:
        """The gains that lead from that mark to the period's present files, as one. None if gains alone do not."""
        marks = [*(gain.before for gain in self.gains), self.mark]
        if self.mark != files_mark(files) or mark not in marks:
            return None
        gains = self.gains[marks.index(mark) :]
        sources = [key for gain in gains for key in gain.source_files]
        return Gain(mark, sources, sorted({key for gain in gains for key in gain.data_files}))

    def after(self, gain: Gain, merged: Mapping[str, Sequence[str]], files: Collection[str]) -> "Growth":
        """`merged` tells where the rows of each file that the commit merges are now, and `files` what it leaves."""
        gains = [
            replace(old, data_files=sorted({now for key in old.data_files for now in merged.get(key, [key])}))
            for old in (self.gains if self.mark == gain.before else ())
        ]
        return Growth(files_mark(files), (*gains, gain)[-_MOST_GAINS:])


def files_to_merge(sizes: Mapping[str, int], added: int = 0) -> list[str]:
    """Those of a team's files that must become one, if the period is to have `added` more."""
    keys = sorted((key for key in sizes if sizes[key] < _FULL_FILE_BYTES), key=lambda key: (sizes[key], key))
    count = len(keys) + added - MOST_FILES + 1
    if len(keys) >= _MOST_TINY_FILES and sizes[keys[_MOST_TINY_FILES - 1]] < _TINY_FILE_BYTES:
        count = max(count, _MOST_TINY_FILES)
    if min(count, len(keys)) < 2:
        return []
    # A further file joins only if that at least doubles it, so each row is written again only a few times.
    total = sum(sizes[key] for key in keys[:count])
    most = min(_FULL_FILE_BYTES, _MOST_TINY_FILES * total)  # or files of one size would all join
    while count < len(keys) and sizes[keys[count]] <= min(total, most - total):
        total, count = total + sizes[keys[count]], count + 1
    return keys[:count]
