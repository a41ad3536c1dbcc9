"""The events that meet a condition, in time order, as they are found."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from datetime import UTC, datetime
from itertools import count
from typing import NamedTuple

import polars as pl

from cx_pipeline.concurrency import map_ahead
from cx_pipeline.derived.search_index import SEARCH_INDEX, SearchIndex
from cx_pipeline.errors import FileVanishedError
from cx_pipeline.lake.errors import PLAN_TRIES, explained_engine_errors
from cx_pipeline.lake.read import Selection, is_in_time, select
from cx_pipeline.lake.stored_columns import stored_row_groups
from cx_pipeline.query.scope import Scope
from cx_pipeline.query.search.conditions import Condition, FileTest
from cx_pipeline.query.search.nested import nested_events
from cx_pipeline.query.search.time_order import ORDER, TimeOrder
from cx_pipeline.storage.scratch import scratch_folder

_MOST_THREADS = 8
_FILES_A_LOOKUP = 256
_MOST_RANKED = 100_000
_EARLIEST, _LATEST = (time.replace(tzinfo=UTC) for time in (datetime.min, datetime.max))  # noqa: DTZ901


class _Hits(NamedTuple):
    key: str
    group: int
    places: pl.Series


def find_events(
    scope: Scope, condition_for: Callable[[Selection], Condition], limit: int | None = None
) -> Generator[pl.DataFrame, None, None]:
    """Frames come all the while, also empty ones, so that the caller can stop a search that finds nothing.

    When a build replaces a file under it, it goes on from the last event that it gave.
    """
    table, last = scope.context.events, None
    for tries in count(1):
        try:
            with explained_engine_errors(table.store.url), scratch_folder() as scratch:
                events = select(table, scope.hours, scope.teams)
                wanted = is_in_time(scope.hours) & (_is_after(last) if last else True)
                search = _Search(scope, events, condition_for(events), wanted, limit)
                with closing(search.in_order(TimeOrder(scratch))) as frames:
                    for frame in frames:
                        yield (frame := frame[:limit])
                        last = frame.select(ORDER).row(-1) if len(frame) else last
                        if limit and not (limit := limit - len(frame)):
                            break
            return
        except FileVanishedError:
            if tries == PLAN_TRIES:
                raise
            scope.context.refresh()


def _is_after(last: tuple[datetime | None, str, int]) -> pl.Expr:
    time, file, row = pl.col("timestamp").fill_null(_LATEST), pl.col("source_file"), pl.col("source_row")
    is_later_in_source = (file > last[1]) | ((file == last[1]) & (row > last[2]))
    return (time > (last[0] or _LATEST)) | ((time == (last[0] or _LATEST)) & is_later_in_source)


class _Search:
    def __init__(
        self, scope: Scope, events: Selection, condition: Condition, wanted: pl.Expr, limit: int | None
    ) -> None:
        self._scope, self._snapshot, self._condition, self._wanted = scope, events.snapshot, condition, wanted
        self._limit = limit
        bounds = events.snapshot.bounds(events.files)
        has_no_times = pl.col("timestamp_nc") == pl.col("len")
        earliest = pl.when(has_no_times).then(_LATEST).otherwise(pl.col("timestamp_min").fill_null(_EARLIEST))
        self._files = sorted(zip(bounds.select(earliest).to_series(), events.files, strict=True))
        self._threads = _MOST_THREADS if scope.settings.lake.is_s3 else min(pl.thread_pool_size(), _MOST_THREADS)

    def in_order(self, waiting: TimeOrder) -> Generator[pl.DataFrame, None, None]:
        """Files are read by their earliest times. An event is due once the next file starts after it."""
        for done in map_ahead(self._fetch, self._steps(), min(pl.thread_pool_size(), self._threads)):
            if isinstance(done, datetime):
                yield from waiting.take(done)
                yield pl.DataFrame()
            else:
                for events in done:
                    waiting.add(events)
        yield from waiting.take(None)

    def _tests(self) -> Iterator[tuple[datetime, str, FileTest]]:
        """For each file that may have a match."""
        index = SearchIndex(self._scope.context.lake.table(SEARCH_INDEX))
        for start in range(0, len(self._files), _FILES_A_LOOKUP):
            some = self._files[start : start + _FILES_A_LOOKUP]
            lacking = index.lacking([key for _, key in some], self._condition.words())
            for earliest, key in some:
                if test := self._condition.for_file(Selection(self._snapshot, [key]), lacking[key]):
                    yield earliest, key, test

    def _steps(self) -> Iterator[datetime | _Hits]:
        """Each file's earliest time, and then its hits. Those that a limit will cut off are not fetched."""
        first: list[pl.DataFrame] = []
        for earliest, key, found in map_ahead(self._matches, self._tests(), self._threads):
            yield earliest
            if not found:
                continue
            rows = pl.concat(found)
            if self._limit and self._limit <= _MOST_RANKED:
                first = [
                    pl.concat([*first, rows.with_columns(key=pl.lit(key))]).sort(ORDER, nulls_last=True)[: self._limit]
                ]
                rows = first[0].filter(key=key)
            for number, places in zip(*rows.group_by("group").agg(pl.col("place").sort()), strict=True):
                yield _Hits(key, number, places)

    def _matches(self, file: tuple[datetime, str, FileTest]) -> tuple[datetime, str, list[pl.DataFrame]]:
        earliest, key, test = file
        found = [
            group.frame(ORDER)[places].with_columns(group=group.number, place=places).filter(self._wanted)
            for group in stored_row_groups(self._snapshot, key, {*test.columns, *ORDER})
            if len(places := test.rows(group).arg_true())
        ]
        return earliest, key, found

    def _fetch(self, step: datetime | _Hits) -> datetime | list[pl.DataFrame]:
        return step if isinstance(step, datetime) else list(nested_events(self._snapshot, *step))
