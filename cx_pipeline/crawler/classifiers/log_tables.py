"""Logs that name their columns, and write `-` for no value: the W3C format, and tables split at spaces."""

import csv
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Literal

from cx_pipeline.catalog.formats import csv_format
from cx_pipeline.crawler.classifiers.delimited import by_column, is_typed
from cx_pipeline.crawler.classifiers.scalars import column_type
from cx_pipeline.crawler.description import Description, OtherFormatError
from cx_pipeline.crawler.names import numbered_names
from cx_pipeline.crawler.sampling import Sample
from cx_pipeline.text_lines import NumberedLine

_NULL = "-"
_FIELDS = "#Fields:"
_HEADING = re.compile(r"[A-Za-z_][\w()-]*")
_FEWEST_COLUMNS = 3
_LEAST_REGULAR_SHARE = 0.9


def classify_w3c(sample: Sample) -> Description:
    """As CloudFront and IIS write it: directives that start with `#`, of which `#Fields:` names the columns."""
    lines = sample.start.lines
    directives = list(takewhile(lambda line: line[1].startswith("#"), lines))
    if not (named := [text for _, text in directives if text.startswith(_FIELDS)]):
        raise OtherFormatError
    data = [line for line in lines if not line[1].startswith("#")]
    delimiter = "\t" if data and "\t" in data[0][1] else " "
    found = _described(
        "w3c", named[-1].removeprefix(_FIELDS).split(), _rows(data, delimiter), delimiter, directives[-1][0], data
    )
    if len(directives) + len(data) < len(lines):
        note = "Directives recur further down, and Athena reads them as rows. Leave out those that start with #."
        return replace(found, notes=[*found.notes, note])
    return found


def classify_spaced(sample: Sample) -> Description:
    """Prose has spaces too, so the rows must be of one width, under a header, with a column of numbers."""
    (number, header), *data = sample.start.lines
    names, rows = header.split(" "), _rows(data, " ")
    fitting = [row for row in rows if len(row) == len(names)]
    if (
        len(names) < _FEWEST_COLUMNS
        or not all(map(_HEADING.fullmatch, names))
        or len(fitting) < _LEAST_REGULAR_SHARE * len(rows)
        or not any(map(is_typed, by_column(fitting)))
    ):
        raise OtherFormatError
    return _described("csv", names, rows, " ", number, data)


def _rows(lines: Sequence[NumberedLine], delimiter: str) -> list[list[str]]:
    try:
        rows = [next(csv.reader([text], delimiter=delimiter, quoting=_quoting(delimiter))) for _, text in lines]
    except csv.Error:
        raise OtherFormatError from None
    return [["" if cell == _NULL else cell for cell in row] for row in rows]


def _quoting(delimiter: str) -> Literal[0, 3]:
    return csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL


def _described(
    classification: str,
    names: list[str],
    rows: list[list[str]],
    delimiter: str,
    skipped: int,
    lines: Sequence[NumberedLine],
) -> Description:
    is_quoted = delimiter == " " and any(re.search('(^| )"', text) for _, text in lines)
    file_format = csv_format(classification, delimiter, '"' if is_quoted else None, skipped, null=_NULL)
    values = zip(numbered_names(names), by_column([[""] * len(names), *rows]), strict=False)
    notes = [f"Some rows do not have {len(names)} values."] if any(len(row) != len(names) for row in rows) else []
    return Description(file_format, {name: column_type(texts) for name, texts in values}, notes)
