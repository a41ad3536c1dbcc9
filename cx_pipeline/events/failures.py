"""Notes of the hours whose last build met an unreadable file, so that `status` can say why they are behind."""

from contextlib import suppress

import msgspec

from cx_pipeline.errors import FileVanishedError
from cx_pipeline.hours import Hour, parse_hour
from cx_pipeline.lake.table import Table

_FOLDER = "_failures"


class Failure(msgspec.Struct, frozen=True):
    fingerprint: int
    """Of the listing that failed. The note says nothing about another."""
    message: str


def note_failure(events: Table, hour: Hour, failure: Failure) -> None:
    events.store.write(f"{_FOLDER}/{hour}", msgspec.json.encode(failure))


def clear_failure(events: Table, hour: Hour) -> None:
    events.store.delete([file.key for file in events.store.files(_FOLDER, starting=str(hour))])


def failed_hours(events: Table) -> set[Hour]:
    names = (file.key.removeprefix(f"{_FOLDER}/") for file in events.store.files(_FOLDER))
    return {parse_hour(name) for name in names if not name.startswith(".")}


def read_failure(events: Table, hour: Hour) -> Failure | None:
    with suppress(FileVanishedError):
        return msgspec.json.decode(events.store.read(f"{_FOLDER}/{hour}"), type=Failure)
    return None
