"""Every event that holds a token, in time order, as nested JSON."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from cx_pipeline.concurrency import map_ahead
from cx_pipeline.fields.fixed_columns import ENVELOPE_PATHS, FIXED_COLUMNS
from cx_pipeline.fields.rebuild import rebuild_json
from cx_pipeline.fields.resolver import Resolver
from cx_pipeline.hours import team_of
from cx_pipeline.lake.engine import connect, interruptible
from cx_pipeline.lake.read import Selection, all_row_groups
from cx_pipeline.plain_text import sql_string
from cx_pipeline.query.answer import Answer
from cx_pipeline.query.scope import Scope
from cx_pipeline.query.token_match import Token
from cx_pipeline.run_context import EVENTS
from cx_pipeline.storage.scratch import scratch_folder

JSON_COLUMNS = ("data", "labels", "metadata")
"""These columns of the answer hold JSON text."""

_COLUMNS = (
    "timestamp",
    "severity",
    "applicationname",
    "data",
    "raw_data",
    "labels",
    "metadata",
    "team_id",
    "source_file",
    "source_row",
)
_NO_MATCHES = pl.DataFrame(schema={name: FIXED_COLUMNS.get(name, pl.String()) for name in _COLUMNS})
_SEARCHED = dict.fromkeys(ENVELOPE_PATHS, "string") | {name: name for name in ("timestamp", "overflow", "raw_data")}
_REBUILT_ROWS = 8192
_MOST_THREADS = 4


@contextmanager
def find_events(scope: Scope, token: Token, limit: int | None = None) -> Iterator[Answer]:
    """The answer can be read until the block ends."""
    with scratch_folder() as scratch:
        matches = scratch / "matches.parquet"
        scope.read(EVENTS, partial(_write_matches, token=token, path=matches))
        with connect(scratch) as connection:  # it sorts more than fits in memory
            in_order = connection.sql(
                f"FROM read_parquet({sql_string(str(matches))}, hive_partitioning = false) "
                f"ORDER BY timestamp NULLS LAST, source_file, source_row LIMIT {limit or 'ALL'}"
            )
            answer = interruptible(connection, partial(Answer.keep, in_order, scratch))
        yield answer


def holds_token(events: pl.DataFrame, token: Token, resolver: Resolver) -> pl.Series:
    """For each stored row."""
    fields = resolver.columns.by_name
    kinds = (
        (values, fields[values.name].kind if values.name in fields else _SEARCHED.get(values.name)) for values in events
    )
    return reduce(operator.or_, (token.in_column(values, kind) for values, kind in kinds if kind))


def _write_matches(selection: Selection, token: Token, path: Path) -> None:
    resolver = selection.resolver

    def search(work: tuple[str, pl.DataFrame]) -> list[pl.DataFrame]:
        team, events = work
        found = events.filter(holds_token(events, token, resolver))
        return [_nested(part, resolver, team) for part in found.iter_slices(_REBUILT_ROWS)]

    groups = ((team_of(key), events) for key, events in all_row_groups(selection))
    threads = min(pl.thread_pool_size(), _MOST_THREADS)
    with pq.ParquetWriter(path, _NO_MATCHES.to_arrow().schema, compression="lz4", use_dictionary=False) as file:
        for part in chain.from_iterable(map_ahead(search, groups, threads)):
            file.write_table(part.to_arrow())


def _nested(events: pl.DataFrame, resolver: Resolver, team: str) -> pl.DataFrame:
    roots = {root: rebuild_json(events, resolver, root, with_envelope=True) for root in JSON_COLUMNS}
    rebuilt = events.with_columns(**roots, team_id=pl.lit(team))
    return rebuilt.with_columns(pl.when(pl.col("raw_data").is_null()).then("data")).select(_COLUMNS)
