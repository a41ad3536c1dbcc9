"""A classifier: ordered patterns that turn a column of lines into the columns of one table."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import polars as pl

from cx_pipeline.errors import CxError, GrokError, SettingsError
from cx_pipeline.fields.names import hive_name
from cx_pipeline.grok.captures import DTYPES, cast_captures, field_types
from cx_pipeline.grok.library import gather_custom_patterns
from cx_pipeline.grok.matcher import Grok, text_column
from cx_pipeline.settings.classifiers import ClassifierSettings
from cx_pipeline.settings.section import digest_of

MATCHED_PATTERN = "matched_pattern"
"""The number, from 1, of the pattern that matched; null for none."""
UNPARSED_LINE = "unparsed_line"
"""The original line. It is kept only if nothing matched, or if a capture did not fit its type."""
_PREFIX = "parsed_"
_LONGEST_COLUMN_NAME = 255


@dataclass(frozen=True, slots=True)
class Classified:
    frame: pl.DataFrame
    """One row for each line, in order."""
    matched: int
    cast_failures: int
    """This counts captures, not lines."""
    timeouts: int
    """Lines given up on. They count as not matched."""


class Classifier:
    def __init__(self, settings: ClassifierSettings, reserved_names: Collection[str] = ()) -> None:
        try:
            custom_patterns = gather_custom_patterns(settings.custom_pattern_files, settings.custom_patterns)
            self.groks = [Grok(pattern, custom_patterns) for pattern in settings.patterns]
            self._types = field_types(capture for grok in self.groks for capture in grok.parsed.captures)
            self._columns = column_names(self._types, {*reserved_names, MATCHED_PATTERN, UNPARSED_LINE})
        except CxError as error:
            raise SettingsError(f"Classifier {settings.name}: {error}") from None
        self.schema: dict[str, pl.DataType] = {
            **{self._columns[name]: DTYPES[glue_type] for name, glue_type in self._types.items()},
            MATCHED_PATTERN: pl.Int32(),
            UNPARSED_LINE: pl.String(),
        }
        effective = [(grok.pattern, grok.parsed.definitions) for grok in self.groks]
        self.digest = digest_of([settings.field, settings.filter, effective, self._columns])
        """Covers all that affects the table. Unused definitions are left out, so editing one rebuilds nothing."""

    def classify(self, lines: pl.Series) -> Classified:
        lines = text_column(lines)
        texts = {name: pl.Series(name, dtype=pl.String).extend_constant(None, len(lines)) for name in self._types}
        matched_pattern = pl.Series(MATCHED_PATTERN, dtype=pl.Int32).extend_constant(None, len(lines))
        waiting, timeouts = lines.is_not_null().arg_true(), 0
        for number, grok in enumerate(self.groks, 1):
            found = grok.extract(lines.gather(waiting))
            for column in found.texts:
                texts[column.name].scatter(waiting, column)
            matched_pattern.scatter(waiting.filter(found.matched), number)
            timeouts += int(found.timed_out.sum())
            # A line that timed out might belong to this pattern, so later patterns are not tried on it.
            waiting = waiting.filter(~found.matched & ~found.timed_out)
        typed, failed_casts = cast_captures(pl.DataFrame(height=len(lines)).with_columns(*texts.values()), self._types)
        incomplete = pl.any_horizontal(matched_pattern.is_null(), *failed_casts)
        frame = typed.rename(self._columns).with_columns(
            matched_pattern, pl.when(incomplete).then(lines).alias(UNPARSED_LINE)
        )
        return Classified(frame, matched_pattern.count(), sum(int(column.sum()) for column in failed_casts), timeouts)


def column_names(fields: Iterable[str], reserved: Collection[str] = ()) -> dict[str, str]:
    """The column of each field: `clientIp` is `client_ip`, and Logstash's `[http][version]` is `http__version`."""
    owners: dict[str, str] = {}
    for field in fields:
        column = "__".join(map(hive_name, re.findall(r"[^\[\]]+", field))).lstrip("_")
        if column in reserved or not column[:1].isalpha():
            column = _PREFIX + column
        if len(column) > _LONGEST_COLUMN_NAME:
            raise GrokError(f"The field {field[:40]!r}… needs over {_LONGEST_COLUMN_NAME} characters. Shorten it.")
        if owners.setdefault(column, field) != field:
            raise GrokError(
                f"The fields {owners[column]!r} and {field!r} would share the column {column}. Rename one, "
                "or give both the same name to merge them."
            )
    return {field: column for column, field in owners.items()}
