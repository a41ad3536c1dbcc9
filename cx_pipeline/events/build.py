"""Brings one hour of `events` up to date with the source, reading only what the ledger does not hold."""

import io
import time
from contextlib import suppress

import polars as pl
from msgspec.structs import replace

from cx_pipeline.errors import FileVanishedError, StorageError, UnreadableFileError
from cx_pipeline.events.duplicates import NO_STAND_INS, TWINS_FILE
from cx_pipeline.events.failures import Failure, clear_failure, note_failure
from cx_pipeline.events.ledger import EventsLedger, Listing, SourceEntry
from cx_pipeline.events.old_rows import revise_old_rows
from cx_pipeline.events.write import EventsWriter
from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS
from cx_pipeline.hours import Hour, HourRange, PeriodLike, parse_hour
from cx_pipeline.lake.cleanup import sweep
from cx_pipeline.lake.engine_errors import explained_engine_errors
from cx_pipeline.lake.retries import with_replanning
from cx_pipeline.lake.side_files import read_ledger, read_side_file
from cx_pipeline.lake.table import HOURLY, Snapshot
from cx_pipeline.lake.transaction import Transaction
from cx_pipeline.lake.versions import NO_TOKEN, was_built_from
from cx_pipeline.results import BuildResult
from cx_pipeline.run_context import EVENTS, RunContext
from cx_pipeline.settings.model import Settings
from cx_pipeline.storage import StoredFile


def flatten_hour(settings: Settings, hour: PeriodLike, *, force: bool = False) -> BuildResult:
    """Builds one UTC hour of `events`, for every team. With `force`, files already read are read again."""
    started, period = time.perf_counter(), parse_hour(hour)
    return with_replanning(lambda: _attempt(RunContext(settings), period, force, started))


def _attempt(pipeline: RunContext, hour: Hour, force: bool, started: float) -> BuildResult:
    pipeline.claim_lake()
    snapshot = pipeline.events.open_or_create(FIXED_COLUMNS, HOURLY)
    # The token is read before the listing. The other way round, a stale listing could undo a newer run's commit.
    token = snapshot.token(hour)
    listing = Listing.of(pipeline.archive.afresh().files(hour), pipeline.settings)
    ledger, intact = _current_ledger(snapshot, hour, token)
    is_current = was_built_from(token, listing.fingerprint) and intact and not force
    changed = not is_current and bool(listing or token != NO_TOKEN)
    to_read = listing.files if force else listing.unread(ledger)
    if changed:
        try:
            with Transaction(snapshot, hour, token, listing.fingerprint) as change:
                ledger = _update(pipeline, change, token, ledger, listing, to_read)
        except UnreadableFileError as error:
            with suppress(StorageError):
                note_failure(pipeline.events, hour, Failure(listing.fingerprint, str(error)))
            raise
        token = change.token
    clear_failure(pipeline.events, hour)
    files = sweep(snapshot, hour, pipeline.settings.keep_replaced)
    return BuildResult(
        EVENTS,
        hour,
        token,
        changed,
        rows=ledger.rows,
        files=len(files),
        bytes=sum(file.size for file in files),
        seconds=time.perf_counter() - started,
        new_columns=ledger.new_columns if changed else (),
        counts={
            "source_files": len(listing.files),
            "source_files_read": len(to_read),
            "source_bytes_read": sum(file.size for file in to_read),
            "retained_files": sum(entry.retained for entry in ledger.files),
            "skipped_files": len(ledger.skipped),
        },
    )


def _current_ledger(snapshot: Snapshot, hour: Hour, token: int) -> tuple[EventsLedger, bool]:
    """The ledger, and whether it was there. A lost one is made again from the rows, so retained rows outlive it."""
    if token == NO_TOKEN:
        return EventsLedger(), True
    with suppress(FileVanishedError):
        return read_ledger(snapshot.table, hour, token, EventsLedger), True
    with explained_engine_errors(snapshot.table.store.url):
        counts = snapshot.scan(snapshot.files(HourRange.of(hour))).group_by("source_file").len().collect()
    return EventsLedger(tuple(SourceEntry(key, 0, "", rows, generation=0) for key, rows in counts.iter_rows())), False


def _update(
    pipeline: RunContext, change: Transaction, base: int, old: EventsLedger, listing: Listing, to_read: list[StoredFile]
) -> EventsLedger:
    writer = EventsWriter(change, pipeline.settings.fields)
    rows_of = writer.write(pipeline.archive.store, to_read)

    known = {entry.key: entry for entry in old.files}
    listed = {file.key for file in listing.files}
    retains = pipeline.settings.on_source_loss == "retain"
    entries = {
        key: replace(entry, retained=key not in listed) for key, entry in known.items() if retains or key in listed
    }
    generation = max((entry.generation for entry in old.files), default=0) + 1
    for file in to_read:
        # A file that was only copied or touched keeps its place in the order of arrival.
        before = known.get(file.key)
        same = before and (before.size, before.rows) == (file.size, rows_of[file.key])
        arrival = before.generation if before and same else generation
        entries[file.key] = SourceEntry(file.key, file.size, file.version, rows_of[file.key], arrival)

    stand_ins = NO_STAND_INS
    if old.has_twins:
        stand_ins = pl.read_parquet(read_side_file(pipeline.events, change.period, base, TWINS_FILE)).filter(
            ~pl.col("source_file").is_in([key for key, entry in entries.items() if entry.generation == generation]),
            ~pl.col("stood_in_for").is_in(list(rows_of)),
        )
    kept = (known.keys() & entries.keys()) - rows_of.keys()
    revised, stand_ins = revise_old_rows(
        change, [entries[key] for key in sorted(entries)], known.keys() - kept, kept, stand_ins
    )
    if not stand_ins.is_empty():
        stand_ins.write_parquet(content := io.BytesIO())
        change.attach(TWINS_FILE, content.getvalue())

    ledger = EventsLedger(tuple(revised), listing.skipped, tuple(writer.new_columns), not stand_ins.is_empty())
    change.commit(ledger)
    return ledger
