"""The SQL conditions of the settings, over a table's columns and field paths."""

import re

import polars as pl

from cx_pipeline.errors import SettingsError, UsageError, did_you_mean
from cx_pipeline.fields.kinds import EXACT_IN_DOUBLE
from cx_pipeline.fields.paths import ROOTS, normalise_path
from cx_pipeline.fields.resolver import Resolver, is_field_column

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
# Brackets, and calls whose result is of their arguments' kind. A field in them is read by what stands outside.
_OPENING = re.compile(
    r"(?:\b(?:coalesce|ifnull|nullif|greatest|least|abs|round|floor|ceil)\s*\((?:[^()]*,)?"
    r"|(?P<keyword>(?:^|[^\w\s]|\b(?:and|or|not|between))\s*)\()\s*$",
    re.IGNORECASE,
)
_CLOSING = re.compile(r"\s*(?:,[^()]*)?\)")
_LOWER_BOUND = re.compile(r"\bbetween\s+('(?:[^']|'')*'|\S+)\s+and\s*$", re.IGNORECASE)
_CONDITION_STARTS = re.compile(r"(?:^|\b(?:and|or|not))[\s(]*$", re.IGNORECASE)
_CONDITION_ENDS = re.compile(r"[\s)]*(?:$|(?:and|or)\b)", re.IGNORECASE)
_EQUALS_AFTER = re.compile(r"\s*(?:(?:==?|<>|!=)\s*-?\d+|(?:not\s+)?in\s*\([-\d\s,]*\))", re.IGNORECASE)
_EQUALS_BEFORE = re.compile(r"(?<![\w.])\d+\s*(?:==?|<>|!=)\s*$")


def filtered(rows: pl.LazyFrame, resolver: Resolver, condition: str | None, owner: str) -> pl.LazyFrame:
    """The rows that meet the condition. A field that no event has brought yet is null."""
    if not condition:
        return rows
    schema = rows.collect_schema()
    try:
        sql, fields = _with_fields_named(condition, schema, resolver)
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
        before, after = condition[: term.start()], condition[term.end() :]
        reading = _reading(before, after)
        if path:
            if reading == "number":
                _check_exact(path, before, after)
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
    if (opening := _OPENING.search(before)) and (closing := _CLOSING.match(after)):
        return _reading(before[: opening.start()] + (opening["keyword"] or ""), after[closing.end() :])
    if lower_bound := _LOWER_BOUND.search(before):
        return "text" if lower_bound[1].startswith("'") else "number"
    return "boolean" if _CONDITION_STARTS.search(before) and _CONDITION_ENDS.match(after) else None


def _check_exact(path: str, before: str, after: str) -> None:
    """A field's numbers are read as doubles, in which a long id would equal its neighbours."""
    tests = _EQUALS_AFTER.match(after), _EQUALS_BEFORE.search(before)
    for number in (number for test in tests if test for number in re.findall(r"\d+", test[0])):
        if int(number) >= EXACT_IN_DOUBLE:
            raise UsageError(f"{number} is too long to compare exactly with {path}, unless it is in quotes")
