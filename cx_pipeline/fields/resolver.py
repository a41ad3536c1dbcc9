"""Finds a field by its path, wherever it is stored: in a column, a sibling of another kind, or `overflow`.

A plain column also holds converted copies of other kinds' values. Their originals are elsewhere, and always win.
"""

from collections.abc import Callable, Collection, Iterable

import polars as pl

from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.fields.conversions import read_as, read_json_as
from cx_pipeline.fields.fixed_columns import ENVELOPE_PATHS
from cx_pipeline.fields.kinds import DTYPES, ROW, overflow_cells, to_json
from cx_pipeline.fields.named import NamedColumns
from cx_pipeline.fields.paths import ROOTS

_ENVELOPE_COLUMNS = {path: name for name, path in ENVELOPE_PATHS.items()}
_FIELD_COLUMN_STARTS = tuple(f"{root}__" for root in ROOTS)


class Resolver:
    def __init__(
        self,
        columns: FieldColumns,
        incomplete: Collection[str] = (),
        named: NamedColumns | None = None,
        may_overflow: Callable[[str], bool] = lambda _: True,
    ) -> None:
        self.columns = columns
        self.named = named or {}
        self._may_overflow = may_overflow
        self.incomplete = {*incomplete, *filter(columns.has_fractions, columns.paths)}
        """The paths whose plain column lacks values that a sibling or `overflow` holds, until a rewrite mends it."""

    def plain_kind(self, path: str) -> str | None:
        """What readers see in the path's plain column. A `long` that is waiting to be widened is a `double`."""
        return "double" if self.columns.has_fractions(path) else next(iter(self.columns.of_path(path)), None)

    def view(self, stored: pl.LazyFrame) -> pl.LazyFrame:
        """Makes each plain column whole. The frame must have every column of the table."""
        whole = {}
        for path in self.incomplete:
            names, wanted = self.columns.of_path(path), str(self.plain_kind(path))
            sources = [read_as(pl.col(name), kind, wanted) for kind, name in names.items()]
            sources.append(_read_overflow(path, wanted))
            whole[next(iter(names.values()))] = pl.coalesce(source for source in sources if source is not None)
        return stored.with_columns(**whole) if whole else stored

    def present_paths(self, name: str) -> list[tuple[str, bool]]:
        return self.present(self.named[name].paths)

    def present(self, paths: Iterable[str]) -> list[tuple[str, bool]]:
        """Those that may have a value, each with whether `overflow` must be looked at."""
        pairs = ((path, self._may_overflow(path)) for path in paths)
        return [
            (path, spills)
            for path, spills in pairs
            if spills or self.columns.of_path(path) or path.lower() in _ENVELOPE_COLUMNS
        ]

    def shown_names(self, asked_for: Collection[str]) -> list[str]:
        """The named columns that a reader sees: those asked for, and any that may have a value."""
        return [name for name in self.named if name in asked_for or self.present_paths(name)]

    def named_column(self, name: str) -> pl.Expr:
        """Over the frame that `view` gives."""
        wanted, readings = self.named[name].kind, list[pl.Expr | None]()
        for path, spills in self.present_paths(name):
            if wanted == "string":
                readings.append(self.text(path, in_overflow=spills))
                continue
            plain, *siblings = [*self.columns.of_path(path).items()] or [("", "")]
            readings += [read_as(pl.col(column), kind, wanted) for kind, column in siblings]
            readings += [read_json_as(_in_overflow(path), wanted)] if spills else []
            readings += [read_as(pl.col(plain[1]), str(self.plain_kind(path)), wanted)] if plain[1] else []
            readings += (
                [read_as(envelope_text(fixed), "string", wanted)]
                if (fixed := _ENVELOPE_COLUMNS.get(path.lower()))
                else []
            )
        return pl.coalesce(*(one for one in readings if one is not None), pl.lit(None, DTYPES[wanted])).alias(name)

    def text(self, path: str, *, in_overflow: bool = True) -> pl.Expr:
        """A string as it is, and any other value as JSON text."""
        in_columns = [
            pl.col(name) if kind == "string" else to_json(pl.col(name), kind)
            for kind, name in reversed([*self.columns.of_path(path).items()])
        ]
        spilled = _in_overflow(path)
        unquoted = pl.when(spilled.str.starts_with('"')).then(spilled).str.json_decode(pl.String)
        fixed = [envelope_text(name)] if (name := _ENVELOPE_COLUMNS.get(path.lower())) else []
        return pl.coalesce(*([unquoted, spilled] if in_overflow else []), *in_columns, *fixed)

    def originals(self, stored: pl.DataFrame) -> pl.DataFrame:
        """Stored rows without the copies, so that each value is there once, as it came."""
        plain = {name: field.path for name in stored.columns if (field := self.columns.plain_field(name))}
        cells = overflow_cells(stored) if "overflow" in stored and plain else None
        spilled = {}
        if cells is not None and len(cells):
            spilled = dict(
                zip(*cells.filter(pl.col("path").is_in(list(plain.values()))).group_by("path").agg(ROW), strict=True)
            )
        changed = []
        for name, path in plain.items():
            siblings = [other for other in self.columns.of_path(path).values() if other != name and other in stored]
            is_copy = [pl.col(other).is_not_null() for other in siblings]
            if path in spilled:
                is_copy.append(pl.int_range(pl.len(), dtype=pl.UInt32).is_in(spilled[path].implode()))
            if is_copy:
                changed.append(pl.when(~pl.any_horizontal(is_copy)).then(name).alias(name))
        return stored.with_columns(changed) if changed else stored


def is_field_column(name: str) -> bool:
    """True for a name that only a field's column of `events` can have."""
    return name.startswith(_FIELD_COLUMN_STARTS)


def envelope_text(name: str) -> pl.Expr:
    return pl.col(name).dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ") if name == "timestamp" else pl.col(name)


def _in_overflow(path: str) -> pl.Expr:
    return pl.col("overflow").map.get(pl.lit(path))


def _read_overflow(path: str, wanted: str) -> pl.Expr | None:
    texts = _in_overflow(path)
    if wanted == "json":
        return pl.when(texts.str.starts_with("[")).then(texts)
    if not wanted.startswith("list"):
        return read_json_as(texts, wanted)
    item = _LIST_ITEMS[wanted]
    return pl.when(texts.str.contains(rf"^\[(?:{item}(?:,{item})*)?\]$")).then(texts).str.json_decode(DTYPES[wanted])


_LIST_ITEMS = {
    "list<string>": r'"(?:[^"\\]|\\.)*"',
    "list<long>": r"-?[0-9]{1,18}",
    "list<double>": r"-?[0-9]{1,16}(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?",
    "list<boolean>": "(?:true|false)",
}
