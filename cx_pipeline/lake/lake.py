"""The lake's folder: its tables, and its record of the source it was built from."""

import secrets
from collections.abc import Collection, Iterable
from contextlib import suppress

import msgspec

from cx_pipeline.concurrency import map_requests
from cx_pipeline.errors import FileVanishedError, LakeError
from cx_pipeline.fields.named import NamedColumns
from cx_pipeline.hours import Period
from cx_pipeline.lake.local_copies import LocalCopies
from cx_pipeline.lake.table import Table
from cx_pipeline.storage import Store

_RECORD = "_lake.json"
FORMAT = 2
EXPORTS = "_exports"
"""Holds a table for each export, of the folders that its hours wrote."""


PARTS = "_parts"
"""Holds, by hour, what the steps of a large hour's run pass to each other."""


class LakeRecord(msgspec.Struct):
    source: str
    format: int


class Lake:
    def __init__(self, store: Store, named_columns: NamedColumns) -> None:
        self._named_columns = named_columns
        self.store = store
        self.copies = LocalCopies()
        self._tables: dict[str, Table] = {}

    def table(self, name: str, folder: str | None = None) -> Table:
        """The same object each time, so that a table is opened once."""
        folder = name if folder is None else folder
        if folder not in self._tables:
            self._tables[folder] = Table(name, self.store.child(folder), self.copies, self._named_columns, self.table)
        return self._tables[folder]

    def open_all(self, tables: Iterable[Table]) -> None:
        """Side by side, since opening one is mostly waiting."""
        map_requests(Table.open, tables)

    def expire(self) -> None:
        for table in self._tables.values():
            table.expire()

    def table_names(self) -> list[str]:
        return [name for name in self.store.folders() if not name.startswith(("_", "."))]

    def delete_parts(self, hours: Collection[Period]) -> None:
        names = set(map(str, hours))
        keys = [file.key for file in self.store.files(PARTS) if file.key.split("/")[1] in names]
        self.store.delete(keys)
        self.store.delete_empty_folders(keys)

    def record(self) -> LakeRecord | None:
        with suppress(FileVanishedError):
            try:
                record = msgspec.json.decode(self.store.read(_RECORD), type=LakeRecord)
            except msgspec.DecodeError as error:
                raise LakeError(
                    f"{self.store.url_of(_RECORD)} is damaged ({error}). Delete it and run again."
                ) from None
            if record.format > FORMAT:
                raise LakeError(f"A newer cx_pipeline wrote the lake at {self.store.url}. Upgrade this one.")
            return record
        return None

    def write_record(self, record: LakeRecord) -> None:
        """The first write to a lake, so the store is put to the test here."""
        self.check_store()
        self.store.write(_RECORD, msgspec.json.encode(record))

    def check_store(self) -> None:
        """Refuses a store that would let two runs make the same commit, so that one of them is lost."""
        probe = f"_probe-{secrets.token_hex(8)}"
        self.store.write_new(probe, b"first")
        try:
            is_safe = not self.store.write_new(probe, b"second") and self.store.read(probe) == b"first"
        finally:
            self.store.delete([probe])
        if not is_safe:
            raise LakeError(
                f"The server of {self.store.url} ignores If-None-Match, so runs side by side would lose hours. "
                "Put the lake on a server with conditional writes, such as AWS S3, or in a local folder."
            )
