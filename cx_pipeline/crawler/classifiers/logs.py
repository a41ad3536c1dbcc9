"""Log lines: by a Grok pattern, or in one of the formats that ship."""

from dataclasses import dataclass

import polars as pl

from cx_pipeline.catalog.formats import grok_format
from cx_pipeline.catalog.shapes import Fields
from cx_pipeline.crawler.description import Description, OtherFormatError
from cx_pipeline.crawler.sampling import Sample
from cx_pipeline.errors import UsageError
from cx_pipeline.grok import Grok
from cx_pipeline.grok.athena import with_distinct_fields
from cx_pipeline.grok.classifier import column_names
from cx_pipeline.grok.formats import Suggestion, suggest

LEAST_MATCH_RATE = 0.5
_LEAST_COVERAGE = 0.7
_LINES_TO_SUGGEST_FROM = 200
_LONGEST_PATTERN, _LONGEST_CUSTOM_PATTERNS = 2048, 16_000
_COLUMN_TYPES = {"byte": "tinyint", "short": "smallint", "long": "bigint"}


@dataclass(frozen=True)
class GrokClassifier:
    grok: Grok
    classification: str = "grok"
    min_match_rate: float = LEAST_MATCH_RATE

    def __post_init__(self) -> None:
        if not self.grok.fields:
            raise UsageError(f"The pattern {self.grok.pattern} captures nothing. Name a field, as in %{{WORD:verb}}.")

    def __call__(self, sample: Sample) -> Description:
        matched = self.grok.extract(pl.Series(sample.start.texts)).matched
        if matched.sum() < self.min_match_rate * len(matched):
            raise OtherFormatError(
                f"The Grok pattern matches {matched.sum()} of {len(matched)} lines; `cx-pipeline grok test` shows why."
            )
        grok = with_distinct_fields(self.grok)
        custom_patterns = grok.glue_custom_patterns
        notes = [] if matched.all() else ["Some lines do not match the pattern, and are rows of nulls in Athena."]
        if len(grok.pattern) > _LONGEST_PATTERN or len(custom_patterns) > _LONGEST_CUSTOM_PATTERNS:
            notes.append("The patterns are longer than Glue's own classifiers allow, so Athena may refuse them.")
        if again := [field for field in grok.fields if field not in self.grok.fields]:
            notes.append(f"Athena lets a pattern name a field once, so other alternatives fill {', '.join(again)}.")
        names = column_names(grok.fields)
        fields: Fields = {names[field]: _COLUMN_TYPES.get(kind, kind) for field, kind in grok.fields.items()}
        return Description(grok_format(self.classification, grok.pattern, custom_patterns), fields, notes)


def known_format(lines: list[str]) -> Suggestion | None:
    """Indented lines, such as a stack trace's, count neither way."""
    unindented = [line for line in lines if not line[:1].isspace()] or lines
    suggestions = suggest(pl.Series(unindented[:_LINES_TO_SUGGEST_FROM]))
    return next(
        (fit for fit in suggestions if fit.match_rate >= LEAST_MATCH_RATE and fit.coverage >= _LEAST_COVERAGE), None
    )


def classify_known_log(sample: Sample) -> Description:
    if (fit := known_format(sample.start.texts)) is None:
        raise OtherFormatError
    return GrokClassifier(fit.format.grok, fit.format.classification, min_match_rate=0)(sample)
