"""Builds a large hour in parts, which may run in any order and on any machine.

Parts only write files. The commits are those of an ordinary build, which finds those files in `written_ahead`. So the
hour still changes at once or not at all, and whatever a part has not covered is built there.
"""

import time
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import ceil

from msgspec.structs import replace

from cx_pipeline.derived.table import TablePart
from cx_pipeline.events.ledger import EventsLedger, Listing
from cx_pipeline.events.plan import HourPlan
from cx_pipeline.events.table import EVENTS_TABLE
from cx_pipeline.hours import Hour, HourRange, team_of
from cx_pipeline.lake.cleanup import remind
from cx_pipeline.lake.data_files import FileWriter
from cx_pipeline.lake.errors import explained_engine_errors
from cx_pipeline.lake.lake import PARTS
from cx_pipeline.pipeline.build import apply_new_rules
from cx_pipeline.pipeline.tables import downstream_tables
from cx_pipeline.run_context import EVENTS, RunContext
from cx_pipeline.storage import StoredFile

_MOST_PARTS = 1000
_LONGEST_RUN_SECONDS = 86_400


def plan_hour_in_parts(context: RunContext, hour: Hour, force: bool) -> tuple[HourPlan | None, list[HourPlan]]:
    """The hour's plan, and a small one for each part of its source files."""
    store = context.lake.store
    store.delete(file.key for file in store.files(PARTS) if file.modified < time.time() - _LONGEST_RUN_SECONDS)
    apply_new_rules(context, [hour])
    EVENTS_TABLE.prepare(context, [hour])
    if (plan := EVENTS_TABLE.plan(context, hour, force)) is None:
        return None, []
    remind(context.events, HourRange.of(hour), time.time() + _LONGEST_RUN_SECONDS)  # in case the run dies
    bare = replace(plan, ledger=EventsLedger(), listing=Listing([], (), plan.listing.fingerprint, ()))
    return plan, [replace(bare, to_read=some) for some in split(plan.to_read, context.settings.large_hours.part_bytes)]


def split(files: Sequence[StoredFile], part_bytes: int) -> list[list[StoredFile]]:
    """Runs of neighbours, of about one size. Neighbours are of one team and time, so their rows pack well."""
    total = sum(file.size for file in files)
    count, done = max(1, min(_MOST_PARTS, ceil(total / part_bytes))), 0
    parts: list[list[StoredFile]] = [[] for _ in range(count)]
    for file in files:
        parts[min(count - 1, (done + file.size // 2) * count // max(1, total))].append(file)
        done += file.size
    return list(filter(None, parts))


def write_table_parts(context: RunContext, hour: Hour, keys: Sequence[str]) -> Iterator[TablePart]:
    """What those committed files of `events` add to each table that can be built in parts."""
    for spec in downstream_tables(context.settings):
        if spec.upstream != EVENTS or spec.daily:
            continue
        spec.prepare(context, [hour])
        if spec.is_retyped(context) or (inputs := spec.plan(context, hour, force=False)) is None:
            continue
        for _, its in groupby(sorted(inputs.upstream.log.files.keys() & set(keys)), team_of):
            inputs.counts.clear()
            with (
                FileWriter(spec.table(context), hour, inputs.base) as writer,
                explained_engine_errors(context.lake.store.url),
            ):
                rows = spec.write_part(context, writer, inputs, files := list(its))
            if rows is not None:
                yield TablePart(spec.name, inputs.base, spec.digest, files, writer.written, rows, dict(inputs.counts))
