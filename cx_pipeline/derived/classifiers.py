"""A classifier's table: the typed captures of a Grok pattern, beside each event's identity."""

from dataclasses import dataclass

import polars as pl

from cx_pipeline.derived.aggregates import DIALECT
from cx_pipeline.derived.fields_check import fields_check
from cx_pipeline.derived.growing import GrowingTable
from cx_pipeline.derived.rows import TeamRows
from cx_pipeline.derived.table import Inputs
from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS
from cx_pipeline.flatten.streaming import batches, lazy_frames
from cx_pipeline.grok.classifier import Classifier
from cx_pipeline.lake.table import HOURLY
from cx_pipeline.run_context import RunContext
from cx_pipeline.settings.aggregates import is_column_name
from cx_pipeline.settings.classifiers import ClassifierSettings
from cx_pipeline.table_spec import BuildResult, Check, CheckResult, share

_EVENT_COLUMNS = ("source_file", "source_row", "logid", "timestamp", "applicationname", "severity")


@dataclass(frozen=True, kw_only=True)
class ClassifierTable(GrowingTable):
    settings: ClassifierSettings
    classifier: Classifier

    def transform(self, rows: TeamRows, inputs: Inputs) -> pl.LazyFrame:
        field = self.settings.field
        line = pl.col(field).cast(pl.String) if is_column_name(field) else rows.resolver.text(field)
        events = rows.rows_with([field])
        if self.settings.filter:
            from cx_pipeline.derived.computed import filtered  # it imports DuckDB

            events = filtered(rows, self.settings.filter, f"classifier {self.name}", names=[field])
        lines = events.select(*_EVENT_COLUMNS, line=line).drop_nulls("line")

        def classified(batch: pl.DataFrame) -> pl.DataFrame:
            result = self.classifier.classify(batch.drop_in_place("line"))
            inputs.counts.update(
                lines=len(batch), matched=result.matched, cast_failures=result.cast_failures, timeouts=result.timeouts
            )
            return batch.hstack(result.frame)

        schema = {name: FIXED_COLUMNS[name] for name in _EVENT_COLUMNS} | dict(self.classifier.schema)
        return lazy_frames(lambda: map(classified, batches(lines)), schema)


def classifier_table(settings: ClassifierSettings, definitions: str = "") -> ClassifierTable:
    classifier = Classifier(settings, [*_EVENT_COLUMNS, *HOURLY])

    def match_rate(_: RunContext, result: BuildResult) -> CheckResult:
        lines, matched = result.counts.get("lines", 0), result.counts.get("matched", 0)
        rate = 1 - share(lines - matched, lines)
        summary = f"{matched:,} of {lines:,} lines matched. The others are in the column unparsed_line."
        return CheckResult(rate >= settings.min_match_rate, summary, {"match_rate": rate, **result.counts})

    return ClassifierTable(
        name=settings.name,
        description=f"One row for each event in the hour that has `{settings.field}`, with what Grok captures from it.",
        group="classifiers",
        digest=classifier.digest + (DIALECT if settings.filter else "") + definitions,
        lineage={name: [name] for name in _EVENT_COLUMNS} | {name: [settings.field] for name in classifier.schema},
        checks=[
            Check("match_rate", f"At least {settings.min_match_rate:.0%} of the lines match a pattern.", match_rate),
            fields_check(f"classifier {settings.name}", settings.filter, [settings.field]),
        ],
        settings=settings,
        classifier=classifier,
    )
