"""The fields that the events in scope use, from `field_usage`."""

from fnmatch import fnmatchcase

import polars as pl

from cx_pipeline.derived.built_in import FIELD_USAGE, SEVERITY_BY_APPLICATION
from cx_pipeline.derived.field_usage import OVERFLOW
from cx_pipeline.fields.id_keys import looks_like_id
from cx_pipeline.fields.paths import format_path, parse_path, step
from cx_pipeline.lake.read import HOUR
from cx_pipeline.query.scope import Scope
from cx_pipeline.settings.fields import FieldSettings

_ANY_KEY = ".*"
_KEYS = ("path", "kind", "column")


def field_totals(scope: Scope, *, fold_ids: bool = True) -> pl.DataFrame:
    """One row for each path, kind and stored column: `applications`, `first_seen`, `events`, `bytes`, `folded`.

    With `fold_ids`, paths that differ only in a key that is data are one, such as `data.balances.*`.
    """
    totals = {"first_seen": pl.min("first_seen"), "events": pl.sum("events"), "bytes": pl.sum("bytes")}
    usage = scope.collect(
        FIELD_USAGE, lambda rows: rows.with_columns(first_seen=HOUR).group_by(*_KEYS, "applicationname").agg(**totals)
    )
    spilled = usage.filter(column=OVERFLOW)["path"].unique().to_list() if fold_ids else []
    folds = {path: folded for path in spilled if (folded := _folded(path, scope.settings.fields)) != path}
    return (
        usage.with_columns(pl.col("path").replace(folds), folded=pl.col("path").is_in(list(folds)))
        .group_by(_KEYS)
        .agg(**totals, applications=pl.col("applicationname").unique().sort(nulls_last=True), folded=pl.any("folded"))
        .sort(_KEYS)
    )


def list_fields(scope: Scope, pattern: str = "", *, fold_ids: bool = True) -> pl.DataFrame:
    """`conflicts` lists the path's other kinds."""
    fields = field_totals(scope, fold_ids=fold_ids)
    all_events = scope.collect(SEVERITY_BY_APPLICATION, lambda rows: rows.select(pl.sum("events"))).item()
    # One event can hold many of a folded path's keys, so their sum is no number of events.
    events = pl.when(~pl.col("folded")).then("events")
    kinds = fields.group_by("path").agg(kinds=pl.col("kind").unique().sort())
    listed = fields.join(kinds, "path", maintain_order="left").select(
        "path",
        "column",
        "kind",
        "applications",
        "first_seen",
        events=events,
        share=(events / all_events).round_sig_figs(4),
        conflicts=pl.col("kinds").list.set_difference(pl.concat_list("kind")).list.sort(),
    )
    names = listed.select("path", "column").iter_rows()
    return listed.filter(pl.Series([any(_matches(name, pattern) for name in both) for both in names], dtype=pl.Boolean))


def _matches(name: str, pattern: str) -> bool:
    """Brackets are part of a path, so only `*` and `?` are wildcards."""
    name, pattern = name.lower(), pattern.lower()
    return pattern in name or fnmatchcase(name, pattern.replace("[", "[[]"))


def _folded(path: str, settings: FieldSettings) -> str:
    keys = parse_path(path)
    parts = [keys[0]]
    for depth, key in enumerate(keys[1:], 1):
        is_data = looks_like_id(key) or (bool(settings.maps) and format_path(keys[:depth]) in settings.maps)
        parts.append(_ANY_KEY if is_data else step(key))
    return "".join(parts)
