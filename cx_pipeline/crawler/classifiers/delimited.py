"""CSV and its kin: the delimiter, the lines above the table, the header and the types."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import zip_longest

from cx_pipeline.catalog.formats import csv_format
from cx_pipeline.catalog.shapes import Shape, widened
from cx_pipeline.crawler.classifiers.scalars import text_type
from cx_pipeline.crawler.description import Description, OtherFormatError
from cx_pipeline.crawler.names import numbered_names
from cx_pipeline.crawler.sampling import Excerpt, Sample

_DELIMITERS = "\t\x01;|,"  # of two that fit equally, the one less likely to be part of a value wins
_LEAST_REGULAR_SHARE = 0.7
_MOST_TITLE_ROWS = 10
_HEADING = re.compile(r"[^\W\d][\w .()/%#$-]{0,63}")
_LOCAL_NUMBER = re.compile(r"[-+]?[0-9]+([.,' ][0-9]+)*")


@dataclass(frozen=True)
class _Grid:
    """The lines as one delimiter splits them."""

    delimiter: str
    rows: list[list[str]]
    """From the first that has the usual width."""
    starts: list[int]
    """The number of each row's first line."""
    width: int
    fit: tuple[float, int]
    """The share of rows with that width, and the width."""


@dataclass(frozen=True)
class CsvClassifier:
    delimiter: str | None = None
    quote: str = '"'
    header: bool | None = None
    columns: Sequence[str] = ()
    classification: str = "csv"
    needs_header: bool = False

    def __call__(self, sample: Sample) -> Description:
        grid = self._best_grid(sample.start)
        first, *rest = grid.rows
        notes = []
        has_header = self.header
        if has_header is None and (has_header := _has_header(first, rest)) is None:
            has_header = True
            notes.append("Every value is text, and the first row was taken as the header. If it is data: --no-header.")
        if self.needs_header and not has_header:
            raise OtherFormatError
        if self.columns and len(self.columns) != grid.width:
            raise OtherFormatError(f"It has {grid.width} columns, and the classifier names {len(self.columns)}.")
        names = numbered_names(self.columns or (first if has_header else [""] * grid.width))
        values = dict(zip_longest(names, _by_column(rest if has_header else grid.rows, grid.width), fillvalue=()))
        fields = {name: _column_type(values[name]) for name in names}
        is_quoted = any(self.quote in text for text in sample.start.texts)
        skipped = grid.starts[0] - 1 + has_header
        notes += _remarks(grid, sample.start)
        notes += [
            f"The column {name} is text, since Athena cannot read numbers with separators or padding."
            for name in names
            if fields[name] == "string" and _holds_local_numbers(values[name])
        ]
        file_format = csv_format(self.classification, grid.delimiter, self.quote if is_quoted else None, skipped)
        return Description(file_format, fields, notes)

    def _best_grid(self, excerpt: Excerpt) -> _Grid:
        grids = [grid for delimiter in self.delimiter or _DELIMITERS if (grid := self._grid(excerpt, delimiter))]
        if not grids:
            raise OtherFormatError
        best = max(grids, key=lambda grid: grid.fit)
        if best.fit[0] < _LEAST_REGULAR_SHARE or (len(best.rows) < 2 and self.header is None):
            ragged = f"Split at {best.delimiter!r}, it has too few rows of one width to be CSV."
            raise OtherFormatError(ragged)
        return best

    def _grid(self, excerpt: Excerpt, delimiter: str) -> _Grid | None:
        try:
            numbered = [(start, row) for start, row in self._rows(excerpt, delimiter) if any(map(str.strip, row))]
        except csv.Error:
            return None
        widths = Counter(len(row) for _, row in numbered if len(row) > 1 or len(self.columns) == 1)
        if not widths:
            return None
        width = widths.most_common(1)[0][0]
        top = next(index for index, (_, row) in enumerate(numbered) if len(row) >= width or len(row) * 2 > width + 1)
        while _is_padded_title(numbered[top][1], [row for _, row in numbered[top + 1 :]]):
            top += 1
        if top > _MOST_TITLE_ROWS:
            return None
        starts, rows = map(list, zip(*numbered[top:], strict=True))
        share = sum(len(row) == width for row in rows) / len(rows)
        return _Grid(delimiter, rows, starts, max(width, len(rows[0])), (share, width))

    def _rows(self, excerpt: Excerpt, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        if delimiter == self.quote:
            return
        reader = csv.reader((f"{text}\n" for text in excerpt.texts), delimiter=delimiter, quotechar=self.quote)
        lines_read = 0
        for row in reader:
            yield excerpt.lines[lines_read][0], row
            lines_read = reader.line_num


def _is_padded_title(row: list[str], below: list[list[str]]) -> bool:
    """Spreadsheets save a title as one cell and as many empty ones as the table is wide."""
    if len(row) < 2 or any(row[1:]):
        return False
    full = next((index for index, lower in enumerate(below[:_MOST_TITLE_ROWS]) if any(lower[1:])), None)
    return full is not None and _has_header(below[full], below[full + 1 :]) is not False


def _has_header(first: list[str], rest: list[list[str]]) -> bool | None:
    """None when only its looks say so."""
    named = [(cell.strip(), values) for cell, values in zip(first, _by_column(rest, len(first)), strict=False) if cell]
    if any(_LOCAL_NUMBER.fullmatch(cell) for cell, _ in named[:1]):
        return False
    typed = [cell for cell, values in named if _column_type(values) not in ("string", None)]
    if typed:
        return any(text_type(cell) == "string" and _HEADING.match(cell) for cell in typed)
    if all(_HEADING.fullmatch(cell) and cell not in values for cell, values in named):
        return any(not any(map(_HEADING.fullmatch, values)) for _, values in named if any(values)) or None
    return False


def _by_column(rows: list[list[str]], width: int) -> list[tuple[str, ...]]:
    return list(zip_longest(*rows, fillvalue=""))[:width]


def _column_type(values: Sequence[str]) -> Shape:
    return reduce(widened, map(text_type, set(values)), None)


def _holds_local_numbers(values: Sequence[str]) -> bool:
    filled = [value for value in values if value]
    is_code = all(value.isdigit() or value.count(".") == 3 for value in filled)
    return not is_code and all(_LOCAL_NUMBER.fullmatch(value.strip()) for value in filled)


def _remarks(grid: _Grid, excerpt: Excerpt) -> Iterator[str]:
    if grid.starts[0] > excerpt.lines[0][0]:
        yield f"The table starts at line {grid.starts[0]}. The lines above it are skipped."
    if any(len(row) != grid.width for row in grid.rows):
        yield f"Some rows do not have {grid.width} values."
    if any("\n" in cell for row in grid.rows for cell in row):
        yield "Some values hold a line break, at which Athena would start a new row."
