"""Joins the written parts of an hour with the rows that it already has, into one update."""

import io
from collections.abc import Sequence

import polars as pl
from msgspec.structs import replace

from cx_pipeline.events.duplicates import MATCHES_FILE, NO_MATCHES
from cx_pipeline.events.ledger import EventsLedger, SourceEntry
from cx_pipeline.events.old_rows import revise_old_rows
from cx_pipeline.events.plan import HourPlan
from cx_pipeline.events.write import WrittenPart
from cx_pipeline.lake.table import LEDGER, encode_ledger
from cx_pipeline.lake.transaction import FileWriter, Update
from cx_pipeline.run_context import RunContext


def prepare_commit(context: RunContext, plan: HourPlan, parts: Sequence[WrittenPart]) -> Update:
    """The parts must together have read all of `plan.to_read`."""
    old, rows_of = plan.ledger, {key: rows for part in parts for key, rows in part.source_rows.items()}
    known = {entry.key: entry for entry in old.files}
    listed = {file.key for file in plan.listing.files}
    retains = context.settings.on_source_loss == "retain"
    entries = {
        key: replace(entry, retained=key not in listed) for key, entry in known.items() if retains or key in listed
    }
    generation = max((entry.generation for entry in old.files), default=0) + 1
    for file in plan.to_read:
        # A file that was only copied or touched keeps its place in the order of arrival.
        before = known.get(file.key)
        same = before and (before.size, before.rows) == (file.size, rows_of[file.key])
        arrival = before.generation if before and same else generation
        entries[file.key] = SourceEntry(file.key, file.size, file.version, rows_of[file.key], arrival)

    matches = NO_MATCHES
    if old.has_matches:
        matches = pl.read_parquet(context.events.side_file(plan.hour, plan.base, MATCHES_FILE)).filter(
            ~pl.col("source_file").is_in([key for key, entry in entries.items() if entry.generation == generation]),
            ~pl.col("stood_in_for").is_in(list(rows_of)),
        )
    kept = (known.keys() & entries.keys()) - rows_of.keys()
    with FileWriter(context.events, plan.hour, plan.base) as writer:
        writer.written += [file for part in parts for file in part.files]
        revised, matches, removed = revise_old_rows(
            writer, [entries[key] for key in sorted(entries)], known.keys() - kept, kept, matches
        )
    new_columns = tuple(name for part in parts for name in part.new_columns)
    ledger = EventsLedger(tuple(revised), plan.listing.skipped, new_columns, not matches.is_empty())
    side_files = {LEDGER: encode_ledger(ledger)}
    if ledger.has_matches:
        matches.write_parquet(content := io.BytesIO())
        side_files[MATCHES_FILE] = content.getvalue()
    return Update(str(plan.hour), plan.base, plan.listing.fingerprint, writer.written, removed, side_files)
