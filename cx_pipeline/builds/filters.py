"""The SQL conditions of the settings, over a table's columns and field paths."""

import re

import polars as pl

from cx_pipeline.builds.selection import Selection
from cx_pipeline.errors import SettingsError, UsageError, did_you_mean
from cx_pipeline.field_paths import ROOTS, normalise_path
from cx_pipeline.flatten.resolver import Resolver, is_field_column

_ROOT = "|".join(ROOTS)
_TERM = re.compile(
    rf"""
      '(?:[^']|'')*' | --[^\n]*                                        # text and comments stay as they are
    | (?P<path> \b(?:{_ROOT}) (?: \.\w+ | \["(?:[^"\\]|\\.)*"\] )+ )
    | (?P<quote>"?) (?P<column>\w+) (?P=quote)
    """,
    re.VERBOSE,
)
_COMPARED = r"\s*(?:[<>=!]+|(?:not\s+)?(?:between|in\s*\()|is(?:\s+not)?(?:\s+distinct\s+from)?)\s*"
# For each way to read a field, what stands after it and what stands before it when that way is meant.
_NEIGHBOURS = {
    "text": (rf"{_COMPARED}'|\s+(?:not\s+)?i?like\b|\s*(?:::|\|\|)", rf"'{_COMPARED}"),
    "boolean": (rf"{_COMPARED}(?:true|false)\b", rf"\b(?:true|false){_COMPARED}"),
    "number": (
        rf"{_COMPARED}[-+.\d]|\s*(?:[-+*/%]|<(?!>)|>)|\s+(?:not\s+)?between\b",
        rf"(?:\b[\d.]+{_COMPARED}|(?:[-+*/%<]|(?<!<)>|[<>]=|\bbetween)\s*)",
    ),
}


def filtered(selection: Selection, condition: str | None, owner: str) -> pl.LazyFrame:
    """The rows that meet the condition. A field that no event has brought yet is null."""
    rows = selection.rows
    if not condition:
        return rows
    schema = rows.collect_schema()
    try:
        sql, fields = _with_fields_named(condition, schema, selection.resolver)
        predicate = pl.sql_expr(f"({sql}\n)")  # without brackets, a stray last word would pass for an alias
        for name in predicate.meta.root_names():
            if name not in schema and name not in fields:
                raise SettingsError(f"The filter of {owner} names no column: {name}.{did_you_mean(name, schema)}")
        schema.to_frame().with_columns(**fields).filter(predicate)  # finds a wrong type before any file is read
    except (pl.exceptions.PolarsError, UsageError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise SettingsError(
            f"The filter of {owner} cannot be used: {cause}. Write a SQL condition on its columns or field paths."
        ) from None
    return rows.with_columns(**fields).filter(predicate).drop(*fields)


def _with_fields_named(condition: str, schema: pl.Schema, resolver: Resolver) -> tuple[str, dict[str, pl.Expr]]:
    """The condition with a new column's name for each field path and absent field column, and those columns."""
    fields: dict[str, pl.Expr] = {}

    def rename(term: re.Match[str]) -> str:
        path, column = term["path"], term["column"]
        if "overflow" not in schema or not (path or (column and is_field_column(column) and column not in schema)):
            return term[0]
        reading = _reading(condition[: term.start()], condition[term.end() :])
        if path:
            read = {"text": resolver.text, "boolean": resolver.boolean, "number": resolver.number}[reading or "text"]
            values = read(normalise_path(path))
        else:
            values = pl.lit(None, pl.String if reading == "text" else None)
        name = f"_field_{len(fields)}"
        fields[name] = values
        return name

    return _TERM.sub(rename, condition), fields


def _reading(before: str, after: str) -> str | None:
    """A field can hold several kinds. What it is compared with says which is meant."""
    for reading, (follows, precedes) in _NEIGHBOURS.items():
        if re.match(follows, after, re.IGNORECASE) or re.search(f"{precedes}$", before, re.IGNORECASE):
            return reading
    return None
