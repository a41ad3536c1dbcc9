"""Says which values an answer leaves out, given the fields that its question names."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property

import polars as pl

from cx_pipeline.derived.computed import computed
from cx_pipeline.fields.dialect.values import is_envelope_path, path_value, shown_column
from cx_pipeline.fields.fixed_columns import ENVELOPE_PATHS
from cx_pipeline.fields.names import hive_name
from cx_pipeline.fields.paths import is_within, parse_path
from cx_pipeline.lake.read import Selection

_MOST_CANDIDATES = 5000
_MOST_TWINS = 5


@dataclass(frozen=True)
class Named:
    paths: Collection[str] = ()
    columns: Collection[str] = ()
    """Field columns, which need not exist."""
    measured: Collection[str] = ()
    """The paths of which only numbers count."""
    condition: str = "true"
    """The rows that are measured, as SQL over the stored columns."""


@dataclass(frozen=True)
class FieldsInRange:
    events: Selection
    usage: pl.LazyFrame | None = None
    """The rows of `field_usage` for the same range. Without them, `overflow` itself is read."""
    _found: dict[str, list[tuple[str, str]]] = field(default_factory=dict)

    @cached_property
    def _overflow(self) -> pl.LazyFrame:
        if self.usage is not None:
            return self.usage.filter(column="overflow").select("path", "kind")
        entries = self.events.rows.select(entry=pl.col("overflow").map.entries()).drop_nulls().explode("entry")
        value = pl.col("value")
        kind = (
            pl.when(value.str.contains(r"^-?\d{1,18}$"))
            .then(pl.lit("long"))
            .when(value.str.contains(r"^-?\d+[.eE]"))
            .then(pl.lit("double"))
            .otherwise(pl.lit("string"))
        )
        return entries.unnest("entry").drop_nulls("key").select(path="key", kind=kind)

    def _in_overflow_like(self, name: str) -> list[tuple[str, str]]:
        """The paths there, with their kinds, that have the letters and digits of a path or a column's name."""
        letters = "".join(letter for letter in name.lower() if letter.isascii() and letter.isalnum())
        if not self.events.may_overflow:
            return []
        if letters not in self._found:
            is_like = pl.col("path").str.to_lowercase().str.replace_all("[^a-z0-9]", "") == letters
            self._found[letters] = sorted(self._overflow.filter(is_like).unique().collect(engine="streaming").rows())
        return self._found[letters]

    def kinds(self, path: str) -> set[str]:
        in_overflow = {kind for other, kind in self._in_overflow_like(path) if other == path}
        return in_overflow | set(self.events.resolver.columns.of_path(path))

    def notices(self, named: Named) -> list[str]:
        by_name = self.events.resolver.columns.by_name
        columns: dict[str, list[str]] = defaultdict(list)
        for name in sorted(named.columns):
            if name in by_name:
                columns[by_name[name].path].append(name)
        lines = [self.missing_column(name) for name in sorted(named.columns) if name not in by_name]
        lines += [self._missing_path(path) for path in sorted(named.paths) if not self._exists(path)]
        # The schema says what may be left out, and one pass over just those columns says what is.
        if suspects := dict(self._suspects(named, columns)):
            tests = {str(n): (sql, pl.Boolean()) for n, sql in enumerate(suspects.values())}
            counts = computed(self.events, tests).sum().collect(engine="streaming").row(0)
            lines += [
                f"{before}{count:,} {'event' if count == 1 else 'events'}{after}"
                for (before, after), count in zip(suspects, counts, strict=True)
                if count
            ]
        return lines

    def _exists(self, path: str) -> bool:
        return is_envelope_path(path) or bool(self.events.resolver.columns.of_path(path) or self.kinds(path))

    def _suspects(self, named: Named, columns: dict[str, list[str]]) -> Iterator[tuple[tuple[str, str], str]]:
        """The words before and after a count, and the condition for the events to count."""
        resolver = self.events.resolver
        for path, names in columns.items():
            is_elsewhere = set(resolver.columns.of_path(path).values()) - set(names) or any(
                other == path for other, _ in self._in_overflow_like(path)
            )
            if is_elsewhere and path not in named.paths:
                unseen = "".join(f" AND {shown_column(resolver, name)[1]} IS NULL" for name in names)
                after = f" where {path} is of another kind. Write {path} to read them all."
                yield (f"{' with '.join(names)} leaves out ", after), self._has_value(path) + unseen
        for path in sorted(named.measured):
            if self.kinds(path) - {"long", "double"}:
                no_number = f"{path_value(resolver, path).read('double')} IS NULL AND {named.condition}"
                words = (f"{path} is no number in ", ". Sums, averages and the like leave those out.")
                yield words, f"{self._has_value(path)} AND {no_number}"
        for path in sorted({*named.paths, *columns}):
            for twin in self._twins(path)[:_MOST_TWINS] if self._exists(path) else ():
                if twin not in named.paths and twin not in columns:
                    shown = columns[path][0] if path in columns else path
                    words = (f"{shown} leaves out {twin}, which differs only by case and is in ", ". Name both.")
                    yield words, self._has_value(twin)

    def _has_value(self, path: str) -> str:
        places = path_value(self.events.resolver, path).places
        return f"({' OR '.join(f'{sql} IS NOT NULL' for _, sql in places)})"

    def _twins(self, path: str) -> list[str]:
        known = {*self.events.resolver.columns.paths, *(other for other, _ in self._in_overflow_like(path))}
        return sorted(other for other in known if other != path and other.lower() == path.lower())

    def only_in_overflow(self, name: str) -> str | None:
        """What to write in place of a column that its path has not got."""
        paths = [path for path, _ in self._in_overflow_like(name) if _column_name(path) == name]
        return f"{name} is no column: its values are in overflow. Write the path {paths[0]}." if paths else None

    def missing_column(self, name: str) -> str:
        nearest = get_close_matches(name, self.events.resolver.columns.by_name, n=1, cutoff=0)
        advice = f" The nearest is {nearest[0]}." if nearest else ""
        return self.only_in_overflow(name) or f"No event has brought the column {name}.{advice}"

    def _missing_path(self, path: str) -> str:
        # Ids as keys can make millions of paths.
        spilled = self._overflow.select("path").head(100 * _MOST_CANDIDATES).unique(maintain_order=True)
        known = [
            *self.events.resolver.columns.paths,
            *(other for other, _ in self._in_overflow_like(path)),
            *spilled.head(_MOST_CANDIDATES).collect(engine="streaming")["path"],
            *ENVELOPE_PATHS.values(),
        ]
        if member := next((other for other in known if is_within(other, path)), None):
            return f"{path} holds an object, which has no value of its own. Name a member, such as {member}."
        by_case = {other.lower(): other for other in reversed(known)}
        nearest = by_case[get_close_matches(path.lower(), by_case, n=1, cutoff=0)[0]]
        return f"{path} matches no field. The nearest is {nearest}."


def _column_name(path: str) -> str:
    return "__".join(map(hive_name, parse_path(path)))
