"""Tells a CSV file's header from its data, and from a title above it."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from cx_pipeline.crawler.classifiers.scalars import LOCAL_NUMBER, column_type, text_type

Row = list[str]

MOST_TITLE_ROWS = 10
_HEADING = re.compile(r"[^\W\d][\w .()/%#$-]{0,63}")


def has_header(rows: Sequence[Row]) -> bool | None:
    """None when only the first row's looks say so."""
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
