"""Groups the messages of troubled events by what is left of them once their values are masked."""

from collections.abc import Callable, Iterator

import polars as pl

from cx_pipeline.concurrency import map_ahead
from cx_pipeline.derived.templates import readable, templates
from cx_pipeline.fields.fixed_columns import WARNING_AND_ABOVE
from cx_pipeline.fields.resolver import Resolver
from cx_pipeline.flatten.streaming import batches, joined, lazy_frames
from cx_pipeline.privacy.masks import for_display
from cx_pipeline.settings.aggregates import ErrorPatternSettings
from cx_pipeline.storage.spill import in_parts

_MOST_THREADS = 4
_BATCH_BYTES = 3 << 20
_LONGEST_EXAMPLE = 2000
PATTERN_GROUPS = ("applicationname", "severity", "template")
_IDENTITY = ("logid", "source_file", "source_row")


def error_patterns(events: pl.LazyFrame, resolver: Resolver, settings: ErrorPatternSettings) -> pl.LazyFrame:
    texts = (resolver.text(path, in_overflow=spills) for path, spills in resolver.present(settings.message_fields))
    chosen = events if settings.all_severities else events.filter(pl.col("severity").is_in(WARNING_AND_ABOVE))
    singles = chosen.select(
        "applicationname",
        "severity",
        template=pl.lit(None, pl.String),
        events=pl.lit(1, pl.Int64),
        first_seen="timestamp",
        last_seen="timestamp",
        example=pl.coalesce(*texts, "raw_data"),
        **{f"example_{name}": name for name in _IDENTITY},
    )
    return _combined(singles, _patterns_of)


def combined_patterns(rows: pl.LazyFrame) -> pl.LazyFrame:
    return _combined(rows, _merged)


def _combined(rows: pl.LazyFrame, of_batch: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.LazyFrame:
    def patterns() -> Iterator[pl.DataFrame]:
        found = map_ahead(of_batch, joined(batches(rows), _BATCH_BYTES), min(pl.thread_pool_size(), _MOST_THREADS))
        return (_merged(part).sort(PATTERN_GROUPS) for part in in_parts(found, PATTERN_GROUPS))

    return lazy_frames(patterns, rows.collect_schema())


def _patterns_of(events: pl.DataFrame) -> pl.DataFrame:
    messages = readable(events["example"].rechunk())
    patterns = _merged(events.with_columns(template=templates(messages), example=messages))
    masked = for_display(patterns["example"].str.head(2 * _LONGEST_EXAMPLE))  # before the cut, which could halve a card
    return patterns.with_columns(masked.str.head(_LONGEST_EXAMPLE))


def _merged(patterns: pl.DataFrame) -> pl.DataFrame:
    """One row for each group, with its earliest example."""
    return (
        patterns.sort("first_seen", "example_source_file", "example_source_row", nulls_last=True)
        .group_by(PATTERN_GROUPS)
        .agg(pl.sum("events"), pl.min("first_seen"), pl.max("last_seen"), pl.first("^example.*$"))
    )
