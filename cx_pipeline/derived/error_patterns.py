"""Groups the messages of troubled events by what is left of them once their values are masked."""

from collections.abc import Iterator, Sequence

import polars as pl

from cx_pipeline.fields.fixed_columns import WARNING_AND_ABOVE
from cx_pipeline.fields.resolver import Resolver
from cx_pipeline.flatten.streaming import batches, lazy_frames
from cx_pipeline.privacy.masks import for_display
from cx_pipeline.storage.spill import in_parts

# One mask for every kind of value: an id that happens to be all digits must not make a template of its own.
MASK = "<*>"
_VALUE = r"""(?:
      [0-9a-f]{8} (?:-[0-9a-f]{4}){3} -[0-9a-f]{12}              # a UUID
    | [a-z0-9._+-]+ @ [a-z0-9-]+ (?:\.[a-z0-9-]+)+               # an e-mail address
    | \b [0-9a-f]{2,4} (?:::?[0-9a-f]{1,4}){2,7} \b              # an IPv6 or MAC address
    | [0-9]{1,2} [/-] (?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec) [/-] [0-9]+
    | [a-z]* [0-9] [a-z0-9]*                                     # any word with a digit
    | \b [a-f]{8,} \b                                            # a hash that happens to have none
)"""
# Joined values are one: decimals, IPv4 addresses with their ports, times, versions, pod suffixes.
_VALUES = rf"(?ix-u) (?:\B-)? {_VALUE} (?: (?:[-+.,:]|::) {_VALUE} )*"
_LONGEST_EXAMPLE = 2000
_LONGEST_TEMPLATE = 300
PATTERN_GROUPS = ("applicationname", "severity", "template")
_IDENTITY = ("logid", "source_file", "source_row")


def template(message: pl.Expr) -> pl.Expr:
    masked = message.str.replace_all(_VALUES, MASK).str.replace_all(r"(?-u)\s{2,}|[\t\n\r]", " ")
    return masked.str.strip_chars().str.head(_LONGEST_TEMPLATE)


def error_patterns(events: pl.LazyFrame, resolver: Resolver, message_fields: Sequence[str]) -> pl.LazyFrame:
    message = pl.coalesce(*map(resolver.text, message_fields), "raw_data").str.head(2 * _LONGEST_EXAMPLE)
    masked = message.map_batches(
        for_display, pl.String, is_elementwise=True
    )  # before the cut, which could halve a card
    troubled = events.filter(pl.col("severity").is_in(WARNING_AND_ABOVE))
    singles = troubled.with_columns(example=masked.str.head(_LONGEST_EXAMPLE)).select(
        "applicationname",
        "severity",
        template=template(pl.col("example")),
        events=pl.lit(1, pl.Int64),
        first_seen="timestamp",
        last_seen="timestamp",
        example="example",
        **{f"example_{name}": name for name in _IDENTITY},
    )
    return combined_patterns(singles)


def combined_patterns(rows: pl.LazyFrame) -> pl.LazyFrame:
    def patterns() -> Iterator[pl.DataFrame]:
        return (_merged(part).sort(PATTERN_GROUPS) for part in in_parts(map(_merged, batches(rows)), PATTERN_GROUPS))

    return lazy_frames(patterns, rows.collect_schema())


def _merged(patterns: pl.DataFrame) -> pl.DataFrame:
    """One row for each group, with its earliest example."""
    return (
        patterns.sort("first_seen", "example_source_file", "example_source_row", nulls_last=True)
        .group_by(PATTERN_GROUPS)
        .agg(pl.sum("events"), pl.min("first_seen"), pl.max("last_seen"), pl.first("^example.*$"))
    )
