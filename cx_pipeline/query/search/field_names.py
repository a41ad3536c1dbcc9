"""Finds the field that a name in a query means."""

import json
import re
from collections.abc import Iterator
from functools import cached_property

import polars as pl

from cx_pipeline.errors import UsageError, did_you_mean
from cx_pipeline.fields.fixed_columns import ENVELOPE_PATHS, FIXED_COLUMNS
from cx_pipeline.fields.paths import ROOTS, normalise_path
from cx_pipeline.lake.read import Selection
from cx_pipeline.lake.table import HOURLY
from cx_pipeline.query.search.conditions import And, Condition, InColumn, InField, Not, Or
from cx_pipeline.query.search.terms import Exists, Pattern, Range, Term

_CORALOGIX_PREFIX = re.compile(r"^(coralogix\.(metadata\.)?|\$[ml]\.)")
_BELOW = r"(?:$|[.\[])"
_READABLE_AS: dict[str, Term] = {
    "string": Exists(),
    "long": Range(),
    "double": Range(),
    "boolean": Pattern("^(true|false)$"),
}
_MOST_CANDIDATES = 5000


def fixed_name(name: str) -> str:
    """As the column would be called, if the name is a fixed column's."""
    name = _CORALOGIX_PREFIX.sub("", name.lower())
    return next((fixed for fixed, path in ENVELOPE_PATHS.items() if path == name), name)


class FieldNames:
    """A fixed column comes first, then a named column, and then a path, whose `data.` may be left out."""

    def __init__(self, events: Selection) -> None:
        self._events = events
        self._resolver = events.resolver

    def condition(self, name: str, term: Term) -> Condition:
        if (fixed := fixed_name(name)) in ENVELOPE_PATHS:
            return _at(ENVELOPE_PATHS[fixed], term)
        if fixed in (*FIXED_COLUMNS, *HOURLY) and fixed != "overflow":
            return InColumn(term, fixed)
        if name in self._resolver.named:
            return self._named(name, term)
        if name in self._resolver.columns.by_name:
            return _at(self._resolver.columns.by_name[name].path, term)
        paths, keys = self._find(name)
        return InField(term, paths, keys)

    def text(self, name: str) -> pl.Expr:
        """Its value, over the stored columns."""
        if (fixed := fixed_name(name)) in (*FIXED_COLUMNS, *HOURLY) and fixed != "overflow":
            return pl.col(fixed).cast(pl.String)
        if name in self._resolver.named:
            return self._resolver.named_column(name).cast(pl.String)
        if name in self._resolver.columns.by_name:
            return self._resolver.text(self._resolver.columns.by_name[name].path)
        pattern, keys = self._find(name)
        if keys or not (paths := self._paths_like(pattern.removesuffix(_BELOW) + "$")):
            raise UsageError(f"{name} holds no single value. Name a field that does, such as pod.")
        return pl.coalesce(map(self._resolver.text, paths))

    def _named(self, name: str, term: Term) -> Condition:
        """Only the first of its paths that an event has counts."""
        readable, condition = _READABLE_AS[self._resolver.named[name].kind], Or([])
        for path, _ in reversed(self._resolver.present_paths(name)):
            has_it = _at(path, readable)
            condition = Or([And([has_it, _at(path, term)]), And([Not([has_it]), condition])])
        return condition

    def _find(self, name: str) -> tuple[str, list[str]]:
        """A pattern for its paths, and the keys inside them if they hold arrays of objects."""
        for pattern in _readings(name):
            if self._paths_like(pattern + _BELOW):
                return pattern + _BELOW, []
        for pattern, keys in _splits(name):
            if self._paths_like(f"{pattern}$", only_arrays=True):
                return f"{pattern}$", keys
        spilled = self._in_overflow.select("path").head(100 * _MOST_CANDIDATES).unique().head(_MOST_CANDIDATES)
        paths = [*self._resolver.columns.paths, *spilled.collect(engine="streaming").to_series()]
        known = [*ENVELOPE_PATHS, *self._resolver.named, *(_as_typed(path, name) for path in paths)]
        advice = "To search for text with a colon, put it in quotes."
        raise UsageError(f"No event has the field {name!r}.{did_you_mean(name, known)} {advice}")

    def _paths_like(self, pattern: str, *, only_arrays: bool = False) -> list[str]:
        """`overflow` is read only if no column has one."""
        paths = (path for _, (path, kind) in self._resolver.columns if kind == "json" or not only_arrays)
        if found := sorted({path for path in paths if re.match(pattern, path)}):
            return found
        is_like = pl.col("path").str.contains(f"^{pattern}") & (pl.col("text").str.starts_with("[") | (not only_arrays))
        return self._in_overflow.filter(is_like).head(1).collect(engine="streaming")["path"].to_list()

    @cached_property
    def _in_overflow(self) -> pl.LazyFrame:
        snapshot = self._events.snapshot
        rows = snapshot.scan([key for key in self._events.files if Selection(snapshot, [key]).may_overflow])
        entries = rows.select(entry=pl.col("overflow").map.entries()).drop_nulls().explode("entry").unnest("entry")
        return entries.select(path="key", text="value").drop_nulls()


def _at(path: str, term: Term) -> Condition:
    return InField(term, f"{pl.escape_regex(path)}$")


def _as_typed(path: str, name: str) -> str:
    return path if name.startswith("data.") else path.removeprefix("data.")


def _readings(name: str) -> Iterator[str]:
    """Patterns for the paths that a name may be. Outside brackets, a dot may also be part of a key."""
    name = name.replace("$d.", "data.", 1) if name.startswith("$d.") else name
    has_root = re.match(rf"({'|'.join(ROOTS)})($|[.\[])", name)
    for path in [name] * bool(has_root) + [f"data{name}" if name.startswith("[") else f"data.{name}"]:
        if '["' in path:
            yield pl.escape_regex(normalise_path(path))
        else:
            keys = (pl.escape_regex(json.dumps(key, ensure_ascii=False)[1:-1]) for key in path.split("."))
            yield r'(?:"\])?(?:\.|\[")'.join(keys) + r'(?:"\])?'


def _splits(name: str) -> Iterator[tuple[str, list[str]]]:
    keys = name.split(".")
    for count in range(len(keys) - 1, 0, -1):
        if '["' not in name:
            yield from ((pattern, keys[count:]) for pattern in _readings(".".join(keys[:count])))
