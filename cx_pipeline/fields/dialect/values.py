"""The SQL that reads a field, wherever it is stored, as the kind that is wanted. None of it can raise an error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from cx_pipeline.fields.fixed_columns import ENVELOPE_PATHS
from cx_pipeline.fields.kinds import EXACT_IN_DOUBLE, NUMBER_TEXT
from cx_pipeline.fields.resolver import Resolver
from cx_pipeline.plain_text import sql_identifier, sql_string

_SCALARS = {"string": "VARCHAR", "long": "BIGINT", "double": "DOUBLE", "boolean": "BOOLEAN"}
SQL_TYPES = {
    **_SCALARS,
    **{f"list<{kind}>": f"{name}[]" for kind, name in _SCALARS.items()},
    "json": "VARCHAR",
    "whole": "HUGEINT",
    "time": "TIMESTAMPTZ",
}
"""The kinds that columns hold, and two more that a value can be read as."""

_ENVELOPE_COLUMNS = {path: name for name, path in ENVELOPE_PATHS.items()}
_WHOLE_TEXT = r"^-?(0|[1-9][0-9]*)(\.0+)?$"
_LIST_ITEMS = {
    "list<string>": "VARCHAR",
    "list<long>": "U?BIGINT",
    "list<double>": "U?BIGINT|DOUBLE",
    "list<boolean>": "BOOLEAN",
}


@dataclass(frozen=True)
class Value:
    places: tuple[tuple[str, str], ...]
    """The kind and the SQL of each place where it may be. The first that has it wins."""
    kind: str = "string"
    """What it is read as where nothing tells."""
    path: str | None = None
    table: str = ""

    def read(self, kind: str) -> str:
        readings = [sql for held, place in self.places if (sql := convert(place, held, kind))]
        if len(readings) > 1:
            return f"coalesce({', '.join(readings)})"
        return readings[0] if readings else f"NULL::{SQL_TYPES[kind]}"

    def as_one_place(self) -> Self:
        """After GROUP BY, other readings can only be made from the one that was grouped by."""
        return replace(self, places=((self.kind, self.read(self.kind)),))

    def inside(self, steps: Sequence[str | int]) -> "Value":
        """An item of an array, counted from 1 as in SQL, or a member of such an item."""
        sql = self.read("json")
        for step in steps:
            if isinstance(step, int):
                where = f"$[{step - 1}]" if step > 0 else f"$[#-{-step or 2**31}]"
            else:
                where = "/" + step.replace("~", "~0").replace("/", "~1")
            sql = f"json_extract({sql}, {sql_string(where)})"
        return Value((("json", f"nullif({sql}::VARCHAR, 'null')"),))


def path_value(resolver: Resolver, path: str, table: str = "", *, stored: bool = True) -> Value:
    """The plain column comes last: it may hold a converted copy of an original that is elsewhere.

    `stored` is False over the `events` view, whose plain columns have the kinds that readers see.
    """
    prefix = f"{sql_identifier(table)}." if table else ""
    columns = [(kind, prefix + sql_identifier(name)) for kind, name in resolver.columns.of_path(path).items()]
    plain = [(kind if stored else resolver.plain_kind(path) or kind, sql) for kind, sql in columns[:1]]
    places = [*columns[1:], ("json", f"{prefix}overflow[{sql_string(path)}]"), *plain]
    if name := _ENVELOPE_COLUMNS.get(path.lower()):
        places.append(("time" if name == "timestamp" else "string", prefix + sql_identifier(name)))
    return Value(tuple(places), path=path)


def named_value(resolver: Resolver, name: str) -> Value:
    """Over the stored columns."""
    kind, places = resolver.named[name].kind, list[tuple[str, str]]()
    for path, spills in resolver.present_paths(name):
        places += [
            (held, sql) for held, sql in path_value(resolver, path).places if spills or not sql.startswith("overflow[")
        ]
    return Value(((kind, Value(tuple(places)).read(kind)),), kind)


def is_envelope_path(path: str) -> bool:
    return path.lower() in _ENVELOPE_COLUMNS


def shown_column(resolver: Resolver, name: str) -> tuple[str, str]:
    """The kind that readers see in a field column, and its SQL over the stored columns."""
    path, held = resolver.columns.by_name[name]
    if name != next(iter(resolver.columns.of_path(path).values())):
        return held, sql_identifier(name)
    kind = resolver.plain_kind(path) or held
    places = [(held, sql_identifier(name))]
    if path in resolver.incomplete:
        for other, sql in path_value(resolver, path).places[: len(resolver.columns.of_path(path))]:
            if other == "json":
                places.append((other, f"CASE WHEN {_belongs(sql, kind)} THEN {sql} END"))
            elif other in _SCALARS and kind in _SCALARS:
                places.append((other, sql))
    return kind, Value(tuple(places)).read(kind)


def _belongs(json: str, kind: str) -> str:
    """Whether a plain column of the kind would hold this JSON text."""
    if kind in _LIST_ITEMS:
        return f"""regexp_full_match(json_structure({json})::VARCHAR, '\\["({_LIST_ITEMS[kind]}|NULL)"\\]')"""
    return f"starts_with({json}, '[')" if kind == "json" else f"NOT starts_with({json}, '[')"


def convert(sql: str, held: str, kind: str) -> str | None:
    """Null for a value that does not read as the kind, and None when no value of its own kind does."""
    if held == kind:
        return sql
    if kind == "json":
        return f"to_json({sql})::VARCHAR"
    if kind == "string":
        return _as_text(sql, held)
    if kind == "long":
        return (whole := convert(sql, held, "whole")) and f"TRY_CAST({whole} AS BIGINT)"
    if kind.startswith("list"):
        if held != "json" and not held.startswith("list"):
            return None
        return f"json_transform({convert(sql, held, 'json')}, '[\"{SQL_TYPES[kind].removesuffix('[]')}\"]')"
    if held == "json":
        as_text = convert(f"""trim({sql}, '"')""", "string", kind)
        # A JSON number may have an exponent, which text may not.
        as_number = convert(f"TRY_CAST({sql} AS DOUBLE)", "double", kind)
        return f"coalesce({as_text}, {as_number})" if as_number else as_text
    return {
        ("long", "double"): f"({sql})::DOUBLE",
        ("long", "whole"): f"({sql})::HUGEINT",
        ("double", "whole"): f"CASE WHEN {sql} = floor({sql}) THEN TRY_CAST({sql} AS HUGEINT) END",
        ("string", "double"): f"CASE WHEN regexp_matches({sql}, '{NUMBER_TEXT}') THEN TRY_CAST({sql} AS DOUBLE) END",
        ("string", "whole"): f"CASE WHEN regexp_matches({sql}, '{_WHOLE_TEXT}') "
        f"THEN TRY_CAST(split_part({sql}, '.', 1) AS HUGEINT) END",
        ("string", "boolean"): f"CASE {sql} WHEN 'true' THEN true WHEN 'false' THEN false END",
        ("string", "time"): f"TRY(TRY_CAST({sql} AS TIMESTAMPTZ))",
    }.get((held, kind))


def _as_text(sql: str, held: str) -> str:
    """A string as it is, and any other value as JSON text."""
    if held == "json":
        return f"""CASE WHEN starts_with({sql}, '"') THEN json_extract_string({sql}, '$') ELSE {sql} END"""
    if held == "time":
        return f"regexp_replace(strftime({sql}, '%Y-%m-%dT%H:%M:%S.%fZ'), '(\\.000)?000Z', 'Z')"
    if held == "double":  # 200 must read the same from a long and a double
        is_whole = f"{sql} = floor({sql}) AND abs({sql}) <= {EXACT_IN_DOUBLE}"
        other = f"regexp_replace(to_json({sql})::VARCHAR, 'e([0-9])', 'e+\\1')"  # as Polars writes it
        return f"CASE WHEN {is_whole} THEN TRY_CAST({sql} AS BIGINT)::VARCHAR ELSE {other} END"
    return f"({sql})::VARCHAR" if held in _SCALARS else f"to_json({sql})::VARCHAR"
