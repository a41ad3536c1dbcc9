"""Decides what one hour of `events` must read."""

from contextlib import suppress

import msgspec

from cx_pipeline.errors import FileVanishedError
from cx_pipeline.events.ledger import EventsLedger, Listing, SourceEntry
from cx_pipeline.hours import Hour
from cx_pipeline.lake.errors import explained_engine_errors
from cx_pipeline.lake.table import Snapshot
from cx_pipeline.lake.versions import NO_VERSION, was_built_from
from cx_pipeline.run_context import RunContext
from cx_pipeline.storage import StoredFile


class HourPlan(msgspec.Struct, frozen=True):
    hour: Hour
    base: int
    """The hour's version when the plan was made."""
    ledger: EventsLedger
    """Of that version."""
    listing: Listing
    to_read: list[StoredFile]


def plan_hour(context: RunContext, hour: Hour, force: bool = False) -> HourPlan | None:
    """None when the hour is current, or has neither files nor a commit."""
    snapshot = context.events.snapshot
    version = snapshot.version(hour)
    listing = Listing.of(context.source_files(hour), context.settings)
    if version == NO_VERSION and not listing:
        return None
    ledger, intact = _current_ledger(snapshot, hour, version)
    if was_built_from(version, listing.fingerprint) and intact and not force:
        return None
    return HourPlan(hour, version, ledger, listing, listing.files if force else listing.unread(ledger))


def _current_ledger(snapshot: Snapshot, hour: Hour, version: int) -> tuple[EventsLedger, bool]:
    """The ledger, and whether it was there. A lost one is made again from the rows, so retained rows outlive it."""
    if version == NO_VERSION:
        return EventsLedger(), True
    with suppress(FileVanishedError):
        return snapshot.table.ledger(hour, version, EventsLedger), True
    with explained_engine_errors(snapshot.table.store.url):
        counts = snapshot.scan(snapshot.files_of(hour)).group_by("source_file").len().collect()
    return EventsLedger(tuple(SourceEntry(key, 0, "", rows) for key, rows in counts.iter_rows())), False
