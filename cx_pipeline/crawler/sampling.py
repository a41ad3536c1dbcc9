"""Chooses a few files, and reads the start of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from cx_pipeline.storage import Store, StoredFile
from cx_pipeline.text_lines import NumberedLine, numbered_lines

Item = TypeVar("Item")

MOST_RECORDS = 1000
_MOST_CHARACTERS = 1 << 20
MOST_DOCUMENT_CHARACTERS = 10 << 20


def evenly(items: Sequence[Item], count: int) -> list[Item]:
    """The last item, which is usually the newest, and others at equal steps back to the first."""
    if len(items) <= count:
        return list(items)
    return [items[-1 - step * (len(items) - 1) // max(1, count - 1)] for step in reversed(range(count))]


@dataclass(frozen=True)
class Excerpt:
    lines: list[NumberedLine]
    """Without blank ones."""
    is_whole: bool

    @property
    def texts(self) -> list[str]:
        return [text for _, text in self.lines]


class Sample:
    """Read when first used. Raises UnreadableFileError for what is not UTF-8 text, plain or gzip."""

    def __init__(self, store: Store, file: StoredFile) -> None:
        self._store = store
        self._key = file.key

    @cached_property
    def start(self) -> Excerpt:
        return self._read(MOST_RECORDS, _MOST_CHARACTERS)

    @cached_property
    def document(self) -> Excerpt:
        """More of the file, for formats whose records span lines."""
        return self.start if self.start.is_whole else self._read(MOST_DOCUMENT_CHARACTERS, MOST_DOCUMENT_CHARACTERS)

    def starts_with(self, *marks: str) -> bool:
        return self.start.lines[0][1].lstrip().startswith(marks)

    def _read(self, most_lines: int, most_characters: int) -> Excerpt:
        lines: list[NumberedLine] = []
        size = 0
        with self._store.open(self._key) as stream:
            for line in numbered_lines(stream, self._key):
                if len(lines) >= most_lines or size >= most_characters:
                    return Excerpt(lines, is_whole=False)
                lines.append(line)
                size += len(line[1]) + 1
        return Excerpt(lines, is_whole=True)
