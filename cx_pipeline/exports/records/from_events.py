"""Presents rows of `events` as messages."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from typing import Any

import polars as pl

from cx_pipeline.exports.records.matcher import Matcher
from cx_pipeline.exports.records.messages import SIZE, Messages, Variable
from cx_pipeline.exports.schema.collections import Map
from cx_pipeline.exports.schema.fields import IfMissing, SchemaField
from cx_pipeline.exports.schema.groups import ParquetGroup
from cx_pipeline.exports.schema.scalars import JsonText

_PAYLOAD = Variable("Payload")
_HEADERS = {
    # 128 bits, because 64 bits of nanoseconds wrap in the year 2262.
    Variable("Timestamp"): pl.col("timestamp").cast(pl.Int128) * 1000,
    Variable("Type"): pl.col("applicationname"),
    _PAYLOAD: pl.col("payload"),
}


def is_event_variable(variable: Variable, event_columns: Collection[str]) -> bool:
    return variable.name in event_columns if variable.in_fields else variable in (*_HEADERS, SIZE)


def candidates(events: pl.DataFrame, matcher: Matcher) -> pl.DataFrame:
    """Drops the events that fail the matcher whatever their payload, so that those payloads need not be rebuilt."""
    if _PAYLOAD in matcher.variables:
        return events
    return events.filter(matcher.matches(event_messages(events, matcher.variables).columns, len(events)))


def event_messages(events: pl.DataFrame, variables: set[Variable]) -> Messages:
    """Every column but `payload` is a field. `Fields[timestamp]` counts microseconds, as the column does."""
    events = events.with_columns(pl.col("timestamp").dt.epoch("us"))
    fields = [name for name in events.columns if name != "payload"]
    sources = _HEADERS | {Variable(name, in_fields=True): pl.col(name) for name in fields}
    read = sources | {SIZE: pl.col("payload_bytes")}

    def column(variable: Variable) -> list[Any]:
        return events.select(read[variable]).to_series().to_list() if variable in read else [None] * len(events)

    @cache
    def whole() -> pl.DataFrame:
        return events.select(**{header.name: source for header, source in _HEADERS.items()}, Fields=pl.struct(fields))

    def describe(index: int) -> dict[str, Any]:
        message = whole().row(index, named=True)
        origin = message["Fields"]
        return {"source": origin.get("source_file"), "row": origin.get("source_row"), "message": message}

    return Messages(len(events), {variable: column(variable) for variable in variables}, describe)


def restoring_empty_objects(group: ParquetGroup) -> ParquetGroup:
    """The group, with a missing required object read as `{}`, because `events` stores nothing for an empty object.

    Arrays are stored whole, so the rules inside them do not change.
    """
    return ParquetGroup([_restoring(field) for field in group.fields.values()])


def _restoring(field: SchemaField) -> SchemaField:
    codec = field.codec
    if isinstance(codec, ParquetGroup) and not codec.by_position:
        codec = restoring_empty_objects(codec)
    elif isinstance(codec, Map):
        codec = Map(codec.key, replace(codec.value, codec=_restoring(codec.value).codec))
    elif not isinstance(codec, JsonText):
        return field
    return replace(field, codec=codec, if_missing=field.if_missing if field.nullable else IfMissing.EMPTY)
