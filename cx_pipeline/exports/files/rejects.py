"""The rejects file: JSON Lines of where a message came from, why it was refused, and the message."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from cx_pipeline.exports.files.staging import StagingArea
from cx_pipeline.storage.local import explained_os_errors

_encode_lines = msgspec.json.Encoder().encode_lines


def rejects_key(export: str, stem: str) -> str:
    """The key of a rejects file, relative to the export's state folder."""
    return f"rejects/{export}-{stem}.jsonl"


def reject_summary(reject: Mapping[str, Any]) -> str:
    return "{path}: {reason}".format_map(reject).lstrip(": ")


class Rejects:
    def __init__(self, staging: StagingArea, max_file_size: int) -> None:
        self._staging = staging
        self._max_file_size = max_file_size
        self._path: Path | None = None
        self._opened = 0.0

    def write(self, rejects: Iterable[dict[str, Any]]) -> None:
        if self._path is None:
            self._path, self._opened = self._staging.new_rejects_file(), time.monotonic()
        with explained_os_errors("write", self._path), self._path.open("ab") as file:
            file.write(_encode_lines(rejects))
            size = file.tell()
        if size >= self._max_file_size:
            self.finish_older_than(0)

    def finish_older_than(self, seconds: float) -> None:
        if self._path and time.monotonic() - self._opened >= seconds:
            path, self._path = self._path, None
            self._staging.finished(path)
