"""Finds the events to erase, and removes them from every table and export for good."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import groupby

import polars as pl

from cx_pipeline.archive.reading import ArchiveReader
from cx_pipeline.derived.computed import computed, filter_of
from cx_pipeline.derived.left_out import FieldsInRange, Named
from cx_pipeline.errors import NoArchiveError
from cx_pipeline.events.editing import check_rules
from cx_pipeline.events.ledger import Listing, read_ledger
from cx_pipeline.events.revision import ERASE
from cx_pipeline.fields.file_tags import read_tag
from cx_pipeline.flatten.pieces import decode_batch
from cx_pipeline.flatten.stored import stored_piece
from cx_pipeline.hours import Hour, Period, is_expired, parse_hour, team_of
from cx_pipeline.lake.purge import PURGE, marked_periods, purge_mark
from cx_pipeline.lake.read import Selection, is_in_time, row_groups
from cx_pipeline.lake.table import period_of
from cx_pipeline.lake.transaction import set_marks
from cx_pipeline.pipeline.build import build_periods
from cx_pipeline.pipeline.removal import purge_hours, remove_expired, unlisted_table_notices
from cx_pipeline.pipeline.tables import days_that_read, downstream_tables
from cx_pipeline.privacy.erasures import Erasure, erasures_of, record_erasures
from cx_pipeline.privacy.hashing import hashed
from cx_pipeline.query.scope import Scope
from cx_pipeline.query.search.conditions import searched_columns
from cx_pipeline.query.search.tokens import Token
from cx_pipeline.run_context import EVENTS, RunContext

Matcher = Callable[[Selection], Iterator[pl.DataFrame]]
"""Takes one file, and gives its stored rows that are to go."""

_OWNER = "--where"


@dataclass
class HourMatches:
    hour: Hour
    counts: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    """By team and application."""
    records: list[Erasure] = field(default_factory=list)
    edited: list[pl.DataFrame] = field(default_factory=list)
    """`source_file` and `source_row` of those that privacy rules may have changed."""


def meeting(condition: str) -> Matcher:
    def matches(file: Selection) -> Iterator[pl.DataFrame]:
        test = {"met": (filter_of(file, condition, _OWNER).sql, pl.Boolean())}
        met, done = computed(file, test).collect(engine="streaming")["met"].fill_null(False), 0
        for rows in row_groups(file, file.files[0]) if met.any() else ():
            yield rows.filter(met[done : (done := done + len(rows))])

    return matches


def holding(text: str, scope: Scope, *, ignore_case: bool) -> Matcher:
    """Also the events that hold its hash, or have it as a key."""
    token = Token(text, ignore_case=ignore_case)
    tokens = [token, Token(hashed(text))] if scope.settings.privacy.hash else [token]

    def matches(file: Selection) -> Iterator[pl.DataFrame]:
        names = file.field_columns
        below_root = pl.Series(
            [file.resolver.columns.by_name[name].path for name in names], dtype=pl.String
        ).str.replace("^[a-z]+", "")
        named = set(pl.Series(names, dtype=pl.String).filter(token.in_column(below_root, "json")))
        kinds = searched_columns(file)
        for rows in row_groups(file, file.files[0]):
            tests = [one.in_column(rows[name], kind) for one in tokens for name, kind in kinds.items() if name in rows]
            yield rows.filter(
                pl.any_horizontal(*tests, *(values.is_not_null() for values in rows if values.name in named))
            )

    return matches


def condition_notices(scope: Scope, condition: str) -> list[str]:
    """A mistyped path must not pass for a value that is not there."""

    def notices(events: Selection) -> list[str]:
        used = filter_of(events, condition, _OWNER)
        return FieldsInRange(events).notices(Named(used.paths, used.field_columns)) if events.files else []

    return scope.read(EVENTS, notices)


def find_matches(scope: Scope, matcher: Matcher) -> list[HourMatches]:
    """Oldest first."""

    def of_hour(events: Selection, hour: Hour, keys: Iterator[str]) -> HourMatches:
        found = HourMatches(hour)
        for key in keys:
            file, tag = Selection(events.snapshot, [key]), read_tag(events.snapshot.log.files[key].tag)
            for rows in filter(len, (rows.filter(is_in_time(scope.hours)) for rows in matcher(file))):
                found.counts.update((team_of(key), name) for name in rows["applicationname"])
                found.records += erasures_of(team_of(key), stored_piece(rows, file.resolver))
                found.edited += [rows.select("source_file", "source_row")] if tag and tag.rules else []
        return found

    def read(events: Selection) -> list[HourMatches]:
        hours = groupby(sorted(events.files, key=_hour_of), _hour_of)
        return [found for hour, keys in hours if (found := of_hour(events, hour, keys)).records]

    return scope.read(EVENTS, read)


def unfinished_hours(scope: Scope) -> list[Period]:
    """Those that a killed erasure has left with something to do."""
    return [hour for hour in marked_periods(scope.context.events.snapshot) if hour in scope.hours]


def erase(scope: Scope, matches: Sequence[HourMatches]) -> None:
    """Each step can be repeated, and the mark that comes first goes last."""
    context = scope.context
    with suppress(NoArchiveError):  # a lake outlives its archive
        context.claim_lake()
    check_rules(context)
    if matches:
        set_marks(context.events, PURGE, lambda _: {str(found.hour): purge_mark()[PURGE] for found in matches})
    for found in matches:
        record_erasures(context.lake.store, found.hour, list({*found.records, *_as_in_source(context, found)}))
    remove_expired(context)  # nothing would build those hours' tables again
    hours = sorted(
        (hour for hour in unfinished_hours(scope) if not is_expired(hour, scope.settings.retention)), key=str
    )
    tables, faults = downstream_tables(scope.settings), list[Exception]()
    steps = [
        ([ERASE], hours),
        ([table for table in tables if not table.daily], hours),
        ([table for table in tables if table.daily], days_that_read(hours, tables)),
    ]
    for specs, periods in steps if hours else ():
        for spec, outcomes in build_periods(context, specs, periods, purges=False):  # type: ignore[arg-type]
            faults += [outcome for outcome in outcomes.values() if isinstance(outcome, Exception)]
            if faults and spec is ERASE:
                raise faults[0]
    if marks := {hour: mark for hour, mark in marked_periods(context.events.snapshot).items() if hour in hours}:
        purge_hours(context, marks)
    if faults:
        raise faults[0]


def out_of_reach(scope: Scope) -> list[str]:
    settings, context = scope.settings, scope.context
    longer = [
        table.name
        for table in downstream_tables(settings)
        if (held := table.table(context).open())
        and any(period in scope.hours and is_expired(period, settings.retention) for period in held.periods)
    ]
    streamed = [name for name, export in settings.exports.items() if export.batch_dir]
    return [
        "Out of reach: the archive itself, old versions of files in a versioned bucket, and Dagster's history, "
        "which has previews of tables. Nor are reports that were written earlier, or partitions in Glue, changed.",
        *([f"Out of reach: the hours of {', '.join(longer)} whose events have expired."] if longer else []),
        *([f"Out of reach: what `cx-pipeline partition` wrote to {', '.join(streamed)}."] if streamed else []),
        *unlisted_table_notices(context),
    ]


def _as_in_source(context: RunContext, found: HourMatches) -> Iterator[Erasure]:
    """Recorded as they came, the events stay recognisable under whatever rules a later build has."""
    if not found.edited:
        return
    places = dict(zip(*pl.concat(found.edited).group_by("source_file").agg("source_row"), strict=True))
    try:
        listing = Listing.of(context.source_files(found.hour), context.settings)
    except NoArchiveError:
        return
    changed = listing.unread(read_ledger(context.events.snapshot, found.hour))
    for file in (file for file in listing.files if file.key in places and file not in changed):
        with closing(ArchiveReader(context.archive.store).batches([file])) as batches:
            for team, rows in batches:
                is_wanted = pl.Series(rows["source_row"]).is_in(places[file.key].implode())
                yield from erasures_of(team, decode_batch(rows.filter(is_wanted.to_arrow()))) if is_wanted.any() else ()


def _hour_of(key: str) -> Hour:
    return parse_hour(period_of(key) or "")
