"""A view for Athena that adds the named columns to a table."""

from cx_pipeline.fields.fixed_columns import ENVELOPE_PATHS
from cx_pipeline.fields.kinds import NUMBER_TEXT
from cx_pipeline.fields.resolver import Resolver
from cx_pipeline.plain_text import sql_identifier, sql_string

_TYPES = {"string": "varchar", "long": "bigint", "double": "double", "boolean": "boolean"}
_FIXED = {path: name for name, path in ENVELOPE_PATHS.items() if name != "timestamp"}


def create_view(table: str, database: str | None, columns: list[str], resolver: Resolver) -> str:
    """Athena fixes a view's columns when it is made, and a view cannot have a time with a zone."""
    prefix = f"{sql_identifier(database)}." if database else ""
    items = [
        f"CAST({sql_identifier(name)} AT TIME ZONE 'UTC' AS timestamp(3)) AS {sql_identifier(name)}"
        if name == "timestamp"
        else sql_identifier(name)
        for name in columns
    ]
    items += [f"{_named(name, resolver)} AS {sql_identifier(name)}" for name in resolver.named]
    view, listed = prefix + sql_identifier(f"{table}_named"), ",\n  ".join(items)
    return f"CREATE OR REPLACE VIEW {view} AS SELECT\n  {listed}\nFROM {prefix}{sql_identifier(table)};"


def _named(name: str, resolver: Resolver) -> str:
    wanted, places = resolver.named[name].kind, []
    for path, spills in resolver.present_paths(name):
        plain, *siblings = [
            (kind, sql_identifier(column)) for kind, column in resolver.columns.of_path(path).items()
        ] or [("", "")]
        spilled = [("string", f"json_extract_scalar(element_at(overflow, {sql_string(path)}), '$')")] if spills else []
        fixed = [("string", sql_identifier(_FIXED[path.lower()]))] if path.lower() in _FIXED else []
        places += [*siblings, *spilled, plain, *fixed]
    readings = [*filter(None, (_read(sql, kind, wanted) for kind, sql in places)), f"CAST(NULL AS {_TYPES[wanted]})"]
    return f"coalesce({', '.join(readings)})" if readings[1:] else readings[0]


def _read(sql: str, kind: str, wanted: str) -> str | None:
    whole = f"CASE WHEN {sql} = floor({sql}) THEN TRY_CAST({sql} AS bigint) END"
    fraction = f"CASE WHEN {sql} IS NOT NULL THEN format('%s', {sql}) END"
    number = f"CASE WHEN regexp_like({sql}, '{NUMBER_TEXT}') THEN TRY_CAST({sql} AS {_TYPES[wanted]}) END"
    return {
        (wanted, wanted): sql,
        ("long", "string"): f"CAST({sql} AS varchar)",
        ("boolean", "string"): f"CAST({sql} AS varchar)",
        ("double", "string"): f"coalesce(CAST({whole} AS varchar), {fraction})",
        ("long", "double"): f"CAST({sql} AS double)",
        ("double", "long"): whole,
        ("string", "long"): number,
        ("string", "double"): number,
        ("string", "boolean"): f"CASE {sql} WHEN 'true' THEN true WHEN 'false' THEN false END",
    }.get((kind, wanted))
