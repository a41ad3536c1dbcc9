"""The lake's folder: its tables, and its record of the source it was built from."""

from contextlib import suppress

import msgspec

from cx_pipeline.errors import FileVanishedError, LakeError
from cx_pipeline.lake.table import Table
from cx_pipeline.storage import Store

_RECORD = "_lake.json"
_FORMAT = 1


class _Record(msgspec.Struct):
    source: str
    format: int


class Lake:
    def __init__(self, store: Store) -> None:
        self.store = store

    def table(self, name: str, folder: str | None = None) -> Table:
        return Table(name, self.store.child(folder or name))

    def table_names(self) -> list[str]:
        return [name for name in self.store.folders() if not name.startswith(("_", "."))]

    def recorded_source(self) -> str | None:
        with suppress(FileVanishedError):
            try:
                record = msgspec.json.decode(self.store.read(_RECORD), type=_Record)
            except msgspec.DecodeError as error:
                raise LakeError(
                    f"{self.store.url_of(_RECORD)} is damaged ({error}). Delete it and run again."
                ) from None
            if record.format > _FORMAT:
                raise LakeError(f"A newer cx_pipeline wrote the lake at {self.store.url}. Upgrade this one.")
            return record.source
        return None

    def record_source(self, url: str) -> None:
        self.store.write(_RECORD, msgspec.json.encode(_Record(url, _FORMAT)))
