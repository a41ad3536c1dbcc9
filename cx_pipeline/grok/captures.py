"""Captures, Glue's types for them, and the cast from text."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl
import polars.selectors as cs

from cx_pipeline.errors import GrokError
from cx_pipeline.fields.timestamps import TIMESTAMP, read_log_times

DTYPES: dict[str, pl.DataType] = {
    "string": pl.String(),
    "byte": pl.Int8(),
    "short": pl.Int16(),
    "int": pl.Int32(),
    "long": pl.Int64(),
    "float": pl.Float32(),
    "double": pl.Float64(),
    "boolean": pl.Boolean(),
    "timestamp": TIMESTAMP,
}
TYPE_SPELLINGS = {name: name for name in DTYPES} | {"integer": "long", "date": "string", "datetime": "string"}


@dataclass(frozen=True, slots=True)
class Capture:
    name: str
    glue_type: str | None
    """None where the pattern gives none."""
    label: str
    """The group's label. A name can have several groups."""


def field_types(captures: Iterable[Capture]) -> dict[str, str]:
    """Each name's Glue type, in order of first use. A type given once holds wherever the name is used."""
    types: dict[str, str | None] = {}
    for capture in captures:
        known = types[capture.name] = types.get(capture.name) or capture.glue_type
        if capture.glue_type not in (None, known):
            raise GrokError(
                f"The field {capture.name!r} is both {known} and {capture.glue_type}. Give it one type, or two names."
            )
    return {name: glue_type or "string" for name, glue_type in types.items()}


def cast_captures(texts: pl.DataFrame, types: Mapping[str, str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The typed columns, and a mask of the failed casts for each non-text column. An empty capture is no failure."""
    typed = [_cast(texts[name], DTYPES[glue_type]) for name, glue_type in types.items()]
    failed_casts = [
        column.is_null() & (texts[column.name].fill_null("") != "") for column in typed if column.dtype != pl.String
    ]
    no_columns = pl.DataFrame(height=texts.height)
    return no_columns.with_columns(typed), no_columns.with_columns(failed_casts)


def _cast(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype == pl.String:
        return text
    if dtype == TIMESTAMP:
        return read_log_times(text)
    if dtype == pl.Boolean:
        return text.str.to_lowercase().replace_strict({"true": True, "false": False}, default=None, return_dtype=dtype)
    number = text.cast(dtype, strict=False)
    return number.set(~number.is_finite(), None) if dtype.is_float() else number


def python_rows(typed: pl.DataFrame) -> list[tuple[Any, ...]]:
    """Rows in which a `float` 0.1 is 0.1, not 0.10000000149."""
    return typed.with_columns(cs.by_dtype(pl.Float32).cast(pl.String).cast(pl.Float64)).rows()
