"""What an event must meet: terms in some of its values, joined by AND, OR and NOT."""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from cx_pipeline.derived.search_index import text_columns
from cx_pipeline.fields.fixed_columns import ENVELOPE_PATHS
from cx_pipeline.fields.kinds import ROW, holds_text, overflow_cells
from cx_pipeline.hours import partition_of
from cx_pipeline.lake.read import Selection
from cx_pipeline.lake.stored_columns import RowGroup, run_together, texts_in
from cx_pipeline.query.search.terms import Exists, Term, item_kind, nowhere


class FileTest(NamedTuple):
    """A condition, made ready for one file."""

    columns: set[str]
    rows: Callable[[RowGroup], pl.Series]


_EVERY_ROW = FileTest(set(), lambda group: ~nowhere(group.height))


class Condition(ABC):
    @abstractmethod
    def for_file(self, file: Selection, lacking: Collection[str]) -> FileTest | None:
        """None when no row can meet it. `lacking` are those of its `words` that the index shows the file to lack."""

    @abstractmethod
    def words(self) -> Iterator[str]: ...


@dataclass(frozen=True)
class _Joined(Condition):
    parts: Sequence[Condition]

    def words(self) -> Iterator[str]:
        return (words for part in self.parts for words in part.words())


class And(_Joined):
    def for_file(self, file: Selection, lacking: Collection[str]) -> FileTest | None:
        tests = [part.for_file(file, lacking) for part in self.parts]
        if None in tests:
            return None
        cheapest_first = sorted(filter(None, tests), key=lambda test: len(test.columns))

        def rows(group: RowGroup) -> pl.Series:
            met = _EVERY_ROW.rows(group)
            for test in cheapest_first:
                if not (met := met & test.rows(group)).any():
                    break
            return met

        return FileTest({name for test in cheapest_first for name in test.columns}, rows)


class Or(_Joined):
    def for_file(self, file: Selection, lacking: Collection[str]) -> FileTest | None:
        if not (tests := [test for part in self.parts if (test := part.for_file(file, lacking))]):
            return None
        columns = {name for test in tests for name in test.columns}
        return FileTest(columns, lambda group: _any([test.rows(group) for test in tests], group))


class Not(Or):
    """None of its parts."""

    def for_file(self, file: Selection, lacking: Collection[str]) -> FileTest | None:
        test = super().for_file(file, lacking)
        return FileTest(test.columns, lambda group: ~test.rows(group)) if test else _EVERY_ROW


@dataclass(frozen=True)
class Anywhere(Condition):
    """The term is in any value of the event."""

    term: Term

    def words(self) -> Iterator[str]:
        yield self.term.words

    def for_file(self, file: Selection, lacking: Collection[str]) -> FileTest | None:
        has_words = self.term.words not in lacking
        kinds = {
            name: kind
            for name, kind in self._columns(file).items()
            if (has_words if holds_text(kind) else self.term.reads(item_kind(kind)))
        }
        return FileTest(set(kinds), lambda group: self._rows(group, kinds)) if kinds else None

    def _columns(self, file: Selection) -> dict[str, str]:
        return searched_columns(file)

    def _rows(self, group: RowGroup, kinds: dict[str, str]) -> pl.Series:
        arrays = group.arrays(kinds)
        texts = [(name, one) for name, array in arrays.items() for one in texts_in(array)]
        possible = self.term.may_be_in(run_together(one for _, one in texts))
        names = {name for (name, _), may in zip(texts, possible, strict=True) if may}
        names |= {name for name in arrays if not holds_text(kinds[name]) or isinstance(self.term, Exists)}
        return _any([self._in_array(arrays[name], kinds[name]) for name in names], group)

    def _in_array(self, array: pa.Array, kind: str) -> pl.Series:
        if not pa.types.is_dictionary(array.type):
            return self._in_column(pl.Series(array), kind)
        return self._in_column(pl.Series(array.dictionary), kind).gather(pl.Series(array.indices)).fill_null(False)

    def _in_column(self, values: pl.Series, kind: str) -> pl.Series:
        return self.term.in_column(values, kind)


@dataclass(frozen=True)
class InField(Anywhere):
    """The term is in a value of one field."""

    paths: str
    """A regular expression that matches the start of the field's paths."""
    keys: Sequence[str] = ()
    """Of a member inside the arrays at those paths."""

    def _columns(self, file: Selection) -> dict[str, str]:
        paths = ENVELOPE_PATHS | {"raw_data": "data"}
        paths |= {name: file.snapshot.field_columns.by_name[name].path for name in file.field_columns}
        return {
            name: kind
            for name, kind in searched_columns(file).items()
            if (
                file.may_overflow
                if kind == "overflow"
                else re.match(self.paths, paths[name]) and (kind == "json" or not self.keys)
            )
        }

    def _in_column(self, values: pl.Series, kind: str) -> pl.Series:
        if kind != "overflow":
            return self.term.in_members(values, self.keys) if self.keys else super()._in_column(values, kind)
        cells = overflow_cells(values.to_frame("overflow")).filter(pl.col("path").str.contains(f"^(?:{self.paths})"))
        return nowhere(len(values)).scatter(
            cells[ROW].filter(self._in_column(cells["text"], "json")).unique().sort(), True
        )


@dataclass(frozen=True)
class InColumn(Anywhere):
    """The term is in a column that no path leads to, such as `source_file`, or in the name of a folder."""

    name: str

    def for_file(self, file: Selection, lacking: Collection[str]) -> FileTest | None:
        if folder := partition_of(file.files[0]).get(self.name):
            return _EVERY_ROW if self.term.in_column(pl.Series([folder]), "string")[0] else None
        return super().for_file(file, ())

    def _columns(self, file: Selection) -> dict[str, str]:
        return {self.name: "string" if file.snapshot.schema[self.name] == pl.String else "long"}


def searched_columns(file: Selection) -> dict[str, str]:
    """Those that hold the values of a file's events, each with its kind."""
    fields = file.snapshot.field_columns.by_name
    return text_columns(file) | {"timestamp": "timestamp"} | {name: fields[name].kind for name in file.field_columns}


def _any(masks: Sequence[pl.Series], group: RowGroup) -> pl.Series:
    return reduce(operator.or_, masks, nowhere(group.height))
