"""CSV and similar formats: the delimiter, the header and any title above it, the columns and their types."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from cx_pipeline.catalog.formats import csv_format
from cx_pipeline.crawler.classifiers.scalars import LOCAL_NUMBER, column_type, text_type
from cx_pipeline.crawler.description import Description, OtherFormatError
from cx_pipeline.crawler.names import numbered_names
from cx_pipeline.crawler.sampling import Excerpt, Sample

_DELIMITERS = "\t\x01;|,"  # of two that fit equally, the one less likely to be part of a value wins
_LEAST_REGULAR_SHARE = 0.7
_RULE = re.compile(r"\s*(:?-{2,}:?)?\s*")

Row = list[str]

MOST_TITLE_ROWS = 10
_HEADING = re.compile(r"[^\W\d][\w .()/%#$-]{0,63}")


@dataclass(frozen=True)
class _Grid:
    """The lines as one delimiter splits them, without a title."""

    delimiter: str
    rows: list[Row]
    first_line: int
    usual_width: int

    @property
    def regular_share(self) -> float:
        return sum(len(row) == self.usual_width for row in self.rows) / len(self.rows)

    @property
    def width(self) -> int:
        """A delimiter that ends every line adds no column."""
        width = max(self.usual_width, len(self.rows[0]))
        return width - (width > 1 and not any(any(row[width - 1 :]) for row in self.rows))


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
        header = has_header(grid.rows) if self.header is None else self.header
        header_rows = int(header is not False)
        is_guess = self.delimiter is None and self.header is None
        if (self.needs_header and not header_rows) or (is_guess and _is_prose(grid, header)):
            raise OtherFormatError
        if self.columns and len(self.columns) != grid.width:
            raise OtherFormatError(f"It has {grid.width} columns, and the classifier names {len(self.columns)}.")
        blanks = [""] * grid.width
        names = numbered_names(self.columns or (grid.rows[0] * header_rows + blanks)[: grid.width])
        values = dict(zip(names, by_column([blanks, *grid.rows[header_rows:]]), strict=False))
        notes = [*_layout_notes(grid, sample.start), *_type_notes(values)]
        if header is None and len(grid.rows) > 1:
            notes.append("Every value is text, and the first row was taken as the header. If it is data: --no-header.")
        quote = self.quote if any(self.quote in text for text in sample.start.texts) else None
        file_format = csv_format(
            self.classification,
            grid.delimiter,
            quote,
            grid.first_line - 1 + header_rows,
            escapes=self._escapes(sample.start, grid.delimiter),
        )
        return Description(file_format, {name: column_type(texts) for name, texts in values.items()}, notes)

    def _best_grid(self, excerpt: Excerpt) -> _Grid:
        delimiters = (self.delimiter or _DELIMITERS).replace(self.quote, "")
        grids = [grid for delimiter in delimiters if (grid := self._grid(excerpt, delimiter))]
        if not grids:
            raise OtherFormatError
        best = max(grids, key=lambda grid: (grid.regular_share, grid.usual_width))
        is_lone_line = len(best.rows) < 2 and self.header is None and has_header(best.rows) is False
        if best.regular_share < _LEAST_REGULAR_SHARE or is_lone_line:
            raise OtherFormatError(f"Split at {best.delimiter!r}, it has too few rows of one width to be CSV.")
        return best

    def _grid(self, excerpt: Excerpt, delimiter: str) -> _Grid | None:
        try:
            by_line = {line: row for line, row in self._rows(excerpt, delimiter) if any(map(str.strip, row))}
        except csv.Error:
            return None
        rows = list(by_line.values())
        widths = Counter(len(row) for row in rows if len(row) > 1 or len(self.columns) == 1)
        if not widths:
            return None
        width = widths.most_common(1)[0][0]
        top = next(index for index, row in enumerate(rows) if len(row) >= width or len(row) * 2 > width + 1)
        top += padded_titles(rows[top:])
        if top > MOST_TITLE_ROWS or (top and not self.header and has_header(rows[top:]) is False):
            return None
        return _Grid(delimiter, rows[top:], list(by_line)[top], width)

    def _escapes(self, excerpt: Excerpt, delimiter: str) -> bool:
        """Before a quote that neither ends a value nor is doubled, a backslash can only be an escape."""
        quote = re.escape(self.quote)
        return bool(re.search(rf"\\{quote}[^{quote}{re.escape(delimiter)}\n]", "\n".join(excerpt.texts)))

    def _rows(self, excerpt: Excerpt, delimiter: str) -> Iterator[tuple[int, Row]]:
        """Each with the number of its first line."""
        lines, escape = (f"{text}\n" for text in excerpt.texts), "\\" if self._escapes(excerpt, delimiter) else None
        reader = csv.reader(lines, delimiter=delimiter, quotechar=self.quote, escapechar=escape)
        lines_read = 0
        for row in reader:
            yield excerpt.lines[lines_read][0], row
            lines_read = reader.line_num


def _is_prose(grid: _Grid, header: bool | None) -> bool:
    """Sentences, log lines and drawn tables can have the same punctuation on every line."""
    if len(grid.rows) > 1 and all(map(_RULE.fullmatch, grid.rows[1])):
        return True
    if header or any(is_typed([text.strip() for text in texts]) for texts in by_column(grid.rows[1:])):
        return False
    is_punctuation = all(cell.startswith(" ") for row in grid.rows for cell in row[1:] if cell)
    return is_punctuation or all(" " in cell for row in grid.rows for cell in row)


def _layout_notes(grid: _Grid, excerpt: Excerpt) -> Iterator[str]:
    if grid.first_line > excerpt.lines[0][0]:
        yield f"The table starts at line {grid.first_line}. The lines above it are skipped."
    if grid.regular_share < 1:
        yield f"Some rows do not have {grid.usual_width} values."
    if any("\n" in cell for row in grid.rows for cell in row):
        yield "Some values hold a line break, at which Athena would start a new row."


def _type_notes(columns: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Explains why a column is text where a reader would expect numbers."""
    for name, texts in columns.items():
        filled = [text for text in texts if text]
        odd = [text for text in filled if text_type(text) == "string"]
        are_codes = all(text.isdigit() or text.count(".") == 3 for text in odd)
        if odd and not are_codes and all(LOCAL_NUMBER.fullmatch(text.strip()) for text in odd):
            yield f"The column {name} is text, since Athena cannot read numbers with separators or padding."
        elif 0 < len(odd) * 2 < len(filled):
            yield f"The column {name} is text because of a few values, such as {odd[0][:40]!r}."


def has_header(rows: Sequence[Row]) -> bool | None:
    """Returns None if the first row looks like a header but the values below it cannot confirm that."""
    first, *rest = ([cell.strip() for cell in row] for row in rows)
    named = [(cell, values) for cell, values in zip(first, by_column(rest), strict=False) if cell]
    if any(LOCAL_NUMBER.fullmatch(cell) for cell, _ in named[:1]):
        return False
    if typed := [cell for cell, values in named if is_typed(values)]:
        return any(text_type(cell) == "string" and not cell[:1].isdigit() for cell in typed)
    if all(_HEADING.fullmatch(cell) and cell not in values for cell, values in named):
        return any(not any(map(_HEADING.fullmatch, values)) for _, values in named if any(values)) or None
    return False


def padded_titles(rows: Sequence[Row]) -> int:
    """How many rows stand above the header. Spreadsheets pad a title or a merged heading with empty cells."""
    filled = (index for index, row in enumerate(rows[: MOST_TITLE_ROWS + 1]) if row.count("") * 2 < len(row))
    top = next(filled, 0)
    return top if top and has_header(rows[top:]) else 0


def by_column(rows: Sequence[Row]) -> list[tuple[str, ...]]:
    return list(zip_longest(*rows, fillvalue=""))


def is_typed(values: Sequence[str]) -> bool:
    return column_type(values) not in ("string", None)
