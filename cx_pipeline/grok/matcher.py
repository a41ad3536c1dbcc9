"""A compiled Grok pattern."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from cx_pipeline.errors import GrokError
from cx_pipeline.grok.captures import cast_captures, field_types, python_rows
from cx_pipeline.grok.engines import MATCHED, BacktrackingEngine, LinearEngine
from cx_pipeline.grok.library import built_in_patterns, glue_patterns, read_definitions, write_definitions
from cx_pipeline.grok.parser import parse_pattern


@dataclass(frozen=True, slots=True)
class Extraction:
    """One row for each line, in order."""

    texts: pl.DataFrame
    """The captures before any cast."""
    matched: pl.Series
    timed_out: pl.Series


class Grok:
    """Finds a pattern anywhere in a line. Raises GrokError, which names the place, for a pattern that is not valid.

    `custom_patterns` holds `NAME regex` lines, which override built-in names.
    """

    def __init__(self, pattern: str, custom_patterns: str = "") -> None:
        self.pattern = pattern
        self.custom = read_definitions(custom_patterns)
        self.parsed = parse_pattern(pattern, {**built_in_patterns(), **self.custom})
        self.fields = field_types(self.parsed.captures)
        """The name and Glue type of each capture, in order."""
        self._labels = [capture.label for capture in self.parsed.captures]

    def __repr__(self) -> str:
        return f"Grok({self.pattern!r})"

    @property
    def glue_custom_patterns(self) -> str:
        """The definitions that Glue must be given with this pattern, as `NAME regex` lines.

        Athena puts each in place of its name as it is, so each has brackets of its own.
        """
        left_to_glue = glue_patterns().keys() - self.custom.keys()
        needed = self.custom.keys() | {trail[-1] for trail in self.parsed.trails if left_to_glue.isdisjoint(trail)}
        return write_definitions(
            {name: f"(?:{text})" for name, text in self.parsed.definitions.items() if name in needed}
        )

    def match(self, line: str) -> dict[str, Any] | None:
        """The typed captures, or None if the line does not match in time. For many lines, `parse` is far quicker."""
        texts = self._texts_of(line)
        if texts is None or set(self.fields.values()) <= {"string"}:
            return texts
        typed, _ = cast_captures(pl.DataFrame([texts], dict.fromkeys(texts, pl.String)), self.fields)
        return dict(zip(self.fields, python_rows(typed)[0], strict=True))

    def parse(self, series: pl.Series) -> pl.DataFrame:
        """One row for each line and one typed column for each field; all null where a line does not match."""
        return cast_captures(self.extract(series).texts, self.fields)[0]

    def extract(self, lines: pl.Series) -> Extraction:
        groups = self._search(text_column(lines))
        texts = (pl.coalesce(labels).alias(name) for name, labels in self._labels_by_field.items())
        return Extraction(
            groups.select(texts) if self.fields else pl.DataFrame(height=groups.height),
            matched=groups[MATCHED].fill_null(False),
            timed_out=groups[MATCHED].is_null(),
        )

    def _texts_of(self, line: str) -> dict[str, str | None] | None:
        try:
            found = self._backtracking.find(line)
        except TimeoutError:
            extraction = self.extract(pl.Series([line]))
            return {column.name: column[0] for column in extraction.texts} if extraction.matched[0] else None
        if not found:
            return None
        return {
            name: next((text for text in map(found.group, labels) if text is not None), None)
            for name, labels in self._labels_by_field.items()
        }

    def _search(self, lines: pl.Series) -> pl.DataFrame:
        """Each engine gets the lines that the quicker ones before it left undecided."""
        groups = self._at_start.search(lines)
        for engine in (lambda: self._anywhere, lambda: self._backtracking):  # compiled only when needed
            undecided = groups[MATCHED].is_null().arg_true()
            if undecided.is_empty():
                break
            decided = engine().search(lines.gather(undecided))
            groups = pl.DataFrame([column.scatter(undecided, decided[column.name]) for column in groups])
        return groups

    @cached_property
    def _labels_by_field(self) -> dict[str, list[str]]:
        labels: dict[str, list[str]] = {name: [] for name in self.fields}
        for capture in self.parsed.captures:
            labels[capture.name].append(capture.label)
        return labels

    @cached_property
    def _at_start(self) -> LinearEngine:
        return LinearEngine(self.parsed.root, self._labels, only_at_start=True)

    @cached_property
    def _anywhere(self) -> LinearEngine:
        return LinearEngine(self.parsed.root, self._labels)

    @cached_property
    def _backtracking(self) -> BacktrackingEngine:
        return BacktrackingEngine(self.parsed.root, self._labels)


def text_column(lines: pl.Series) -> pl.Series:
    if lines.dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        raise GrokError(f"Grok reads text, but this column holds {lines.dtype}. Cast it to pl.String first.")
    return lines.cast(pl.String)
