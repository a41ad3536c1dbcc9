"""Tries one pattern on sample lines, and explains the outcome."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import polars as pl

from cx_pipeline.grok.captures import cast_captures, python_rows
from cx_pipeline.grok.diagnosis import PatternPart, diagnose
from cx_pipeline.grok.matcher import Grok
from cx_pipeline.text_lines import NumberedLine

_LINES_IN_A_BATCH = 20_000
_CONTEXT = 60
_SUSPECTS_SHOWN = 4
_BACKTRACKS = "the pattern backtracks too much on it. Anchor it with ^, and prefer NOTSPACE to DATA and nested repeats."


class Trial:
    def __init__(self, grok: Grok, most_explained: int) -> None:
        self._grok = grok
        self._most_explained = most_explained
        self._explanations: list[list[str]] = []
        self.columns = list(grok.fields)
        self.lines = self.matched = self.cast_failures = self.timeouts = 0

    def run(self, lines: Iterator[NumberedLine]) -> Iterator[tuple[Any, ...]] | None:
        """The captures of the matching lines, lazily, or None if there are none. The counts grow as they are read."""
        rows = chain.from_iterable(map(self._try, iter(lambda: list(islice(lines, _LINES_IN_A_BATCH)), [])))
        return chain([first], rows) if (first := next(rows, None)) else None

    def report(self) -> Iterator[str]:
        """Lines that hold log text as it is: escape them for a terminal."""
        if self.matched and self.columns:
            yield ""
        for explanation in self._explanations:
            yield from (*explanation, "")
        used = self._grok.parsed.definitions
        for name, text in self._grok.custom.items() if self.matched < self.lines else ():
            if name in used and text != text.rstrip():
                yield f"The definition of {name} ends with a space or a tab, which a line must then have too."
        tenths_of_a_percent = 1000 * self.matched // self.lines  # rounded down, so that 100% means all
        yield f"Matched {self.matched:,} of {self.lines:,} lines ({tenths_of_a_percent / 10:g}%)."
        if self.cast_failures:
            yield f"Captures that do not fit their type, and are null: {self.cast_failures:,}."
        if self.timeouts:
            yield f"Lines given up on at the time limit: {self.timeouts:,}."

    def _try(self, batch: list[NumberedLine]) -> list[tuple[Any, ...]]:
        found = self._grok.extract(pl.Series([text for _, text in batch]))
        typed, failed_casts = cast_captures(found.texts, self._grok.fields)
        self.lines += len(batch)
        self.matched += int(found.matched.sum())
        self.timeouts += int(found.timed_out.sum())
        self.cast_failures += sum(int(column.sum()) for column in failed_casts)
        problems = pl.select(pl.any_horizontal(~found.matched, *failed_casts)).to_series().arg_true()
        for row in problems.head(self._most_explained - len(self._explanations)):
            number, line = batch[row]
            if found.matched[row]:
                unfit = (column.name for column in failed_casts if column[row])
                self._explanations.append(
                    [self._explain_failed_cast(number, name, found.texts[name][row]) for name in unfit]
                )
            elif found.timed_out[row]:
                self._explanations.append([f"Line {number} ran out of time: {_BACKTRACKS}"])
            else:
                self._explanations.append(self._explain_mismatch(number, line))
        return python_rows(typed.filter(found.matched)) if self.columns else []

    def _explain_failed_cast(self, number: int, field: str, text: str) -> str:
        return f"Line {number}: {field} is {_start(text)}, which does not fit the type {self._grok.fields[field]}."

    def _explain_mismatch(self, number: int, line: str) -> list[str]:
        try:
            diagnosis = diagnose(self._grok, line)
        except TimeoutError:
            return [f"Line {number} does not match, and {_BACKTRACKS}"]
        before, rest = line[: diagnosis.position], line[diagnosis.position :]
        return [
            f"Line {number} does not match: {_name(diagnosis.part)} fails at column {diagnosis.position + 1}.",
            f"  after:  {_end(before) if before else 'the start of the line'}",
            f"  found:  {_start(rest) if rest else 'the end of the line'}",
            *(
                f"  {suspect.part.source} alone matches "
                + (f"only {_start(suspect.finds)}, which cuts a word." if suspect.finds else "nothing from there on.")
                for suspect in diagnosis.suspects[:_SUSPECTS_SHOWN]
            ),
        ]


def _name(part: PatternPart) -> str:
    return f"`{part.source}`" + (f" in {part.within[0]}" if part.within else "")


def _start(text: str) -> str:
    return f"`{text[:_CONTEXT]}`" + "…" * (len(text) > _CONTEXT)


def _end(text: str) -> str:
    return "…" * (len(text) > _CONTEXT) + f"`{text[-_CONTEXT:]}`"
