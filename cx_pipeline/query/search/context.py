"""The events just before and after each match that share a field's value with it, as `grep -C` gives lines."""

from collections.abc import Callable, Iterable, Iterator

import polars as pl

from cx_pipeline.concurrency import map_ahead
from cx_pipeline.hours import HourRange, parse_hour
from cx_pipeline.lake.read import Selection, read_table
from cx_pipeline.lake.stored_columns import stored_row_groups
from cx_pipeline.lake.table import partition_columns
from cx_pipeline.query.scope import Scope
from cx_pipeline.query.search.conditions import Condition
from cx_pipeline.query.search.field_names import FieldNames
from cx_pipeline.query.search.nested import nested_events
from cx_pipeline.query.search.time_order import ORDER
from cx_pipeline.run_context import EVENTS

MATCH = "match"
_EVENT = ["source_file", "source_row"]
_STREAM = ["team", "value"]
_FILES_AT_ONCE = 4
_MOST_REMEMBERED = 1_000_000


def with_context(
    scope: Scope, matches: Iterable[pl.DataFrame], condition_for: Callable[[Selection], Condition], by: str, size: int
) -> Iterator[pl.DataFrame]:
    """Adds the column `match`. Neighbours are up to one hour's folder away, and no event comes twice."""
    scope.read(EVENTS, lambda events: FieldNames(events).text(by))  # a wrong name is told even if nothing matches
    condition = scope.read(EVENTS, condition_for)
    given = pl.DataFrame(schema={"source_file": pl.String, "source_row": pl.Int64})
    for found in matches:
        if len(found):
            folders = found["source_file"].str.extract(r"dt=([^/]+/hr=\d\d)").str.replace("/hr=", "T").unique()
            hours = sorted(map(parse_hour, folders))
            around = HourRange(hours[0] + -1, hours[-1] + 1)
            read = _Neighbours(found, by, size, condition).among
            found = read_table(scope.context.events, around, read, set(found["team_id"]))
            found = found.join(given, _EVENT, how="anti").sort(ORDER, nulls_last=True)
            given = pl.concat([given.tail(_MOST_REMEMBERED), found.select(_EVENT)])
        yield found


class _Neighbours:
    def __init__(self, matches: pl.DataFrame, by: str, size: int, condition: Condition) -> None:
        self._matches, self._by, self._size, self._condition = matches, by, size, condition

    def among(self, events: Selection) -> pl.DataFrame:
        value = FieldNames(events).text(self._by)
        is_match = pl.struct(_EVENT).is_in(self._matches.select(pl.struct(_EVENT)).to_series().implode())

        def gathered(choose: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
            def of_file(key: str) -> pl.DataFrame:
                return pl.concat(map(choose, self._outlines(events, key, value)))

            return pl.concat(map_ahead(of_file, events.files, _FILES_AT_ONCE))

        anchors = gathered(lambda rows: rows.filter(is_match))
        streams = anchors.drop_nulls("value")

        def nearest(rows: pl.DataFrame) -> pl.DataFrame:
            """The nearest of all rows are among the nearest of each row group."""
            others = rows.join(streams, _STREAM, how="semi").filter(~is_match)
            both = pl.concat([streams, others]).sort(ORDER, nulls_last=True).with_columns(is_anchor=is_match)
            position = pl.int_range(pl.len())
            at = pl.when("is_anchor").then(position)
            distance = pl.min_horizontal(position - at.forward_fill(), at.backward_fill() - position).over(_STREAM)
            return both.filter(distance.is_between(1, self._size)).drop("is_anchor")

        frames = [self._matches.with_columns(pl.lit(True).alias(MATCH))]
        for (key, group), rows in nearest(gathered(nearest)).sort("place").group_by("key", "group"):
            nested = pl.concat(nested_events(events.snapshot, str(key), int(str(group)), rows["place"]))
            frames.append(nested.with_columns(rows[MATCH]))
        return pl.concat(frames)

    def _outlines(self, events: Selection, key: str, value: pl.Expr) -> Iterator[pl.DataFrame]:
        """Each row's place, its value of the field, and whether it meets the condition."""
        test = self._condition.for_file(Selection(events.snapshot, [key]), ())
        needed = {*ORDER, *value.meta.root_names()} - set(events.snapshot.partitions)
        no_rows = pl.DataFrame(schema={name: events.snapshot.schema[name] for name in needed})
        for group in stored_row_groups(events.snapshot, key, {*needed, *(test.columns if test else ())}):
            rows = pl.concat([no_rows, group.frame(needed)], how="diagonal").with_columns(partition_columns(key))
            yield rows.select(
                *ORDER,
                team="team_id",
                value=value,
                key=pl.lit(key),
                group=group.number,
                place=pl.int_range(pl.len(), dtype=pl.UInt32),
                match=test.rows(group) if test else False,
            )
