"""Drafts an export from the fields that one application's latest events have."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile

import polars as pl

from cx_pipeline.derived.field_usage import APPLICATION, OVERFLOW, field_usage
from cx_pipeline.errors import UsageError, did_you_mean
from cx_pipeline.exports.draft import Draft, DraftField, draft_schema
from cx_pipeline.fields.id_keys import looks_like_id
from cx_pipeline.fields.kinds import Field
from cx_pipeline.fields.paths import format_path, is_within, parse_path
from cx_pipeline.fields.resolver import Resolver
from cx_pipeline.hours import HourRange
from cx_pipeline.lake.read import Selection, read_table
from cx_pipeline.plain_text import sql_string
from cx_pipeline.query.pruning import needed_files
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.model import Settings

_ENOUGH_EVENTS = 100_000
_SAMPLES_A_BATCH = 200
_RAREST_SHARE_IN_OVERFLOW = 0.01  # rarer keys there are most likely data, such as user names


def draft_export(settings: Settings, application: str, hours: HourRange, name: str | None = None) -> Draft:
    def draft(selection: Selection) -> Draft:
        seen = _SeenFields(selection.resolver, settings.fields.maps)
        for events in _latest_events(selection, application):
            seen.add(events)
            if seen.events >= _ENOUGH_EVENTS:
                break
        if not seen.events:
            known = selection.rows.select("applicationname").unique().drop_nulls().collect().to_series()
            hint = did_you_mean(application, known) or " Build some hours with `cx-pipeline run`."
            raise UsageError(f"The hours looked at have no events of the application {application!r}.{hint}")
        return draft_schema(seen.commonest_first(), application, name)

    return read_table(RunContext(settings).events, hours, draft)


def _latest_events(selection: Selection, application: str) -> Iterator[pl.DataFrame]:
    keys = needed_files(selection, [(f"applicationname = {sql_string(application)}",)])
    for key in sorted(keys, key=lambda key: key.partition("/")[2], reverse=True):  # by hour, not by team
        yield from selection.whole_rows(key).filter(applicationname=application).collect_batches()


class _SeenFields:
    def __init__(self, resolver: Resolver, maps: tuple[str, ...]) -> None:
        self.events = 0
        self._resolver, self._maps = resolver, maps
        self._in_columns: Counter[Field] = Counter()
        self._in_overflow: Counter[Field] = Counter()
        self._samples: dict[Field, list[str]] = defaultdict(list)

    def add(self, events: pl.DataFrame) -> None:
        self.events += len(events)
        events, columns = self._resolver.originals(events), self._resolver.columns.by_name
        stored = {columns[values.name].key: values for values in events if values.name in columns}
        frame, fields = events.select(APPLICATION, **stored), {key: Field.from_key(key) for key in stored}
        counts = dict(field_usage([frame], fields).select("column", "events").iter_rows())
        for key, field in fields.items():
            if key in counts:
                self._in_columns[field] += counts[key]
            if field.kind == "json":
                self._samples[field].extend(frame[key].drop_nulls().unique(maintain_order=True).head(_SAMPLES_A_BATCH))
        # Overflow is counted while it is sampled, because equally common fields are drafted in the order first seen.
        for overflow in events[OVERFLOW].drop_nulls().to_list():
            for path, text in overflow.items():
                field = Field(self._above_ids(path), "json")
                self._in_overflow[field] += 1
                if len(self._samples[field]) < _SAMPLES_A_BATCH:
                    self._samples[field].append(text if field.path == path else "{}")

    def _above_ids(self, path: str) -> str:
        """An object keyed by ids is drafted as one JSON column, not as a field for each id."""
        declared = next((parent for parent in self._maps if is_within(path, parent)), path)
        return format_path(tuple(takewhile(lambda key: not looks_like_id(key), parse_path(declared))))

    def commonest_first(self) -> Iterator[DraftField]:
        fewest = self.events * _RAREST_SHARE_IN_OVERFLOW
        spilled = Counter({field: uses for field, uses in self._in_overflow.items() if uses >= fewest})
        for field, _ in (self._in_columns + spilled).most_common():
            yield field.path, field.kind, [json.loads(text) for text in self._samples[field]]
