"""Decides what one hour of `events` must read."""

from collections import Counter
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from cx_pipeline.errors import FileVanishedError, LakeError
from cx_pipeline.events.ledger import EventsLedger, Listing, SourceEntry, read_ledger
from cx_pipeline.hours import Hour, is_expired, team_of
from cx_pipeline.lake.errors import explained_engine_errors
from cx_pipeline.lake.table import Snapshot
from cx_pipeline.lake.versions import NO_VERSION, files_mark, was_built_from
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
    repairs: int = 0
    """The `files_mark` of the hour's files, if the ledger was made to agree with them."""
    lost_files: frozenset[str] = frozenset()
    """Data files that are gone or damaged, which a forced build gives up."""
    lost_rows: int = 0
    """Those that the lake no longer holds and the source cannot give again."""


def plan_hour(context: RunContext, hour: Hour, force: bool = False) -> HourPlan | None:
    """None when the hour is current, has expired, or has neither files nor a commit."""
    if is_expired(hour, context.settings.retention):
        return None
    snapshot = context.events.snapshot
    version, is_edited = snapshot.version(hour), snapshot.was_edited(hour)
    listing = Listing.of(context.source_files(hour), context.settings)
    if version == NO_VERSION and not listing and not is_edited:
        return None
    ledger = None
    with suppress(FileVanishedError):
        ledger = read_ledger(snapshot, hour)
    if ledger is not None and not force:
        _check_teams(context, hour, ledger)
        if not is_edited:
            is_current = was_built_from(version, listing.fingerprint)
            return None if is_current else HourPlan(hour, version, ledger, listing, listing.unread(ledger))
    plan = _repair_plan(context, hour, ledger or EventsLedger(), listing, force)
    if not force:
        _check_teams(context, hour, plan.ledger)
    return plan


def _check_teams(context: RunContext, hour: Hour, ledger: EventsLedger) -> None:
    """A team with no folder at all is more likely a wrong mount or a move than an expiry."""
    if context.settings.on_source_loss != "mirror":
        return
    if gone := sorted({team_of(entry.key) for entry in ledger.files} - set(context.archive.teams)):
        raise LakeError(
            f'Team {", ".join(gone)} has vanished from {context.archive.store.url}, so on_source_loss = "mirror" '
            f"would delete its rows of {hour}. If that is meant, confirm it with `cx-pipeline run --force`."
        )


def _repair_plan(context: RunContext, hour: Hour, ledger: EventsLedger, listing: Listing, force: bool) -> HourPlan:
    """Reads every listed file again. Of the other source files, the rows that the table really holds stay."""
    snapshot, listed = context.events.snapshot, {file.key for file in listing.files}
    held, lost_files = _count_rows(snapshot, hour, force)
    entries = {key: SourceEntry(key, 0, "", 0) for key in held} | {entry.key: entry for entry in ledger.files}
    lost_rows = 0
    for key in entries.keys() - listed:
        entry = entries[key]
        if (missing := entry.held - held[key]) >= 0:
            entries[key] = replace(entry, dropped=entry.dropped + missing)
            lost_rows += missing
        else:  # rows that no ledger knows may be duplicates, so their file counts as having just gone
            entries[key] = replace(entry, rows=held[key], dropped=0, removed=0, retained=False)
    return HourPlan(
        hour,
        snapshot.version(hour),
        replace(ledger, files=tuple(entries.values())),
        listing,
        listing.files,
        files_mark(snapshot.files_of(hour)),
        lost_files,
        lost_rows if context.settings.on_source_loss == "retain" else 0,
    )


def _count_rows(snapshot: Snapshot, hour: Hour, force: bool) -> tuple[Counter[str], frozenset[str]]:
    """By source file, and the data files that cannot be read. Only `force` goes on without those."""
    held, lost = Counter[str](), set()
    for key in snapshot.files_of(hour):
        try:
            with explained_engine_errors(snapshot.table.store.url):
                counts = snapshot.scan_file(key).group_by("source_file").len().collect(engine="streaming")
        except (FileVanishedError, LakeError):
            if not force:
                raise
            lost.add(key)
        else:
            held.update(dict(counts.iter_rows()))
    return held, frozenset(lost)
