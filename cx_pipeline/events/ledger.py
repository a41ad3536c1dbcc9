"""What the lake records of an hour's source files: those that its rows came from, and why a build of it failed."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

import msgspec

from cx_pipeline.errors import FileVanishedError, UsageError
from cx_pipeline.hours import Hour, Period, parse_hour
from cx_pipeline.lake.growth import Growth
from cx_pipeline.lake.table import Snapshot, Table
from cx_pipeline.lake.versions import fingerprint
from cx_pipeline.settings.model import Settings
from cx_pipeline.storage import StoredFile

OVERLAP = "overlap"
"""The mark that is the sum of a ledger's `overlaps`."""

_FAILURES = "_failures"


class SourceEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    key: str
    size: int
    version: str
    rows: int
    """As the file's footer states."""
    written: float = 0
    """Seconds since the epoch. Format 1 did not record it."""
    retained: bool = False
    """The file has gone from the source, or is skipped, and its rows stay."""
    dropped: int = 0
    """Retained rows that were dropped because a later file holds the same events."""
    removed: int = 0
    """By `drop_events` or an erasure."""
    touched: dict[str, int] = {}
    """For each rule's id, the events that it has changed or removed."""

    @property
    def held(self) -> int:
        """The rows that the table has of it."""
        return self.rows - self.dropped - self.removed


class EventsLedger(msgspec.Struct, frozen=True, omit_defaults=True):
    files: tuple[SourceEntry, ...] = ()
    skipped: tuple[str, ...] = ()
    new_columns: tuple[str, ...] = ()
    """Those that this commit's build claimed."""
    overlaps: dict[str, int] = {}
    """For each team, the rows that count twice because two listed files hold them."""
    growth: Growth = Growth()
    unpacking: tuple[str, ...] = ()
    """The ids of the rules of `parse` and `key_values`."""

    @property
    def rows(self) -> int:
        return sum(entry.held for entry in self.files)

    @property
    def touched(self) -> Counter[str]:
        totals = Counter[str]()
        for entry in self.files:
            totals.update(entry.touched)
        return totals


def read_ledger(events: Snapshot, hour: Period) -> EventsLedger:
    version = events.version(hour)
    return events.table.ledger(hour, version, EventsLedger) if version else EventsLedger()


@dataclass(frozen=True)
class Listing:
    """An hour's source files, as the settings would have them read."""

    files: list[StoredFile]
    skipped: tuple[str, ...]
    fingerprint: int
    unpacking: tuple[str, ...]

    @classmethod
    def of(cls, listed: Sequence[StoredFile], settings: Settings) -> Self:
        files, skipped = [], []
        for file in listed:
            if is_skipped(file.key, settings):
                skipped.append(file.key)
            else:
                files.append(file)
        parts = [settings.on_source_loss, *skipped, *(f"{file.key} {file.size} {file.version}" for file in files)]
        unpacking = tuple(sorted(rule.id for rule in settings.fields.rules))
        return cls(files, tuple(skipped), fingerprint([*parts, *unpacking]), unpacking)

    def __bool__(self) -> bool:
        return bool(self.files or self.skipped)

    def unread(self, ledger: EventsLedger) -> list[StoredFile]:
        """The files that are new, changed, or back after they had gone."""
        if not set(ledger.unpacking) <= set(self.unpacking):  # only the source has the texts that were unpacked
            return self.files
        read = {(entry.key, entry.size, entry.version) for entry in ledger.files if not entry.retained}
        return [file for file in self.files if (file.key, file.size, file.version) not in read]


def is_skipped(key: str, settings: Settings) -> bool:
    """A pattern is a key, its last parts, or a whole path or URL; with shell wildcards or without."""
    return any(
        pattern.endswith(f"/{key}") or fnmatchcase(key, pattern) or fnmatchcase(key, f"*/{pattern}")
        for pattern in settings.skip_files
    )


class Failure(msgspec.Struct, frozen=True):
    """The note of a build that met an unreadable file, so that `status` can say why the hour is behind."""

    fingerprint: int
    """Of the listing that failed. The note says nothing about another."""
    message: str


def note_failure(events: Table, hour: Hour, failure: Failure) -> None:
    events.store.write(f"{_FAILURES}/{hour}", msgspec.json.encode(failure))


def clear_failures(events: Table, hours: Collection[Period]) -> None:
    events.store.delete(f"{_FAILURES}/{hour}" for hour in failed_hours(events) if hour in hours)


def failed_hours(events: Table) -> set[Hour]:
    hours = set()
    for file in events.store.files(_FAILURES):
        with suppress(UsageError):  # a stray file
            hour = parse_hour(name := file.key.removeprefix(f"{_FAILURES}/"))
            if name == str(hour):
                hours.add(hour)
    return hours


def read_failure(events: Table, hour: Hour) -> Failure | None:
    with suppress(FileVanishedError, msgspec.DecodeError):
        return msgspec.json.decode(events.store.read(f"{_FAILURES}/{hour}"), type=Failure)
    return None
