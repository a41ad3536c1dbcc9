"""Tests the conditions of `drop_events` on decoded events, before they have columns."""

from collections.abc import Mapping, Sequence

import polars as pl

from cx_pipeline.errors import SettingsError
from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.fields.dialect.filters import compile_filter, evaluate
from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS
from cx_pipeline.fields.kinds import Field
from cx_pipeline.fields.named import NamedColumns
from cx_pipeline.fields.resolver import Resolver
from cx_pipeline.flatten.cells import Flags, up_to
from cx_pipeline.flatten.layout import Layout
from cx_pipeline.flatten.pieces import Piece
from cx_pipeline.flatten.row_groups import Part
from cx_pipeline.settings.rules import Rule

_SCHEMA = pl.Schema(FIXED_COLUMNS | dict.fromkeys(("team_id", "dt", "hr"), pl.String()))


class Conditions:
    """The fields that they name are laid out as if all were in `overflow`."""

    def __init__(self, rules: Sequence[Rule], named: NamedColumns) -> None:
        self._filters = {
            rule: compile_filter(rule.text, _SCHEMA, Resolver(FieldColumns(), named=named), rule.label)
            for rule in rules
        }
        self._paths = {path for compiled in self._filters.values() for path in compiled.paths}
        self._paths |= {
            path for one in self._filters.values() for name in one.named_columns for path in named[name].paths
        }
        for rule, compiled in self._filters.items():
            if compiled.field_columns:
                raise SettingsError(
                    f"{rule.label} names the column {min(compiled.field_columns)}, but events are dropped before "
                    "they have columns. Write its path, such as data.http.path; `cx-pipeline fields` lists them."
                )

    def met(self, piece: Piece, partitions: Mapping[str, str]) -> dict[Rule, Flags]:
        named = [
            cells.only(lambda key: ":" not in key or Field.from_key(key).path in self._paths) for cells in piece.cells
        ]
        rows = Layout((), FieldColumns(), FIXED_COLUMNS).rows([Part(piece.numbers, named, up_to(len(piece)))])
        rows = rows.with_columns(pl.lit(value).alias(name) for name, value in partitions.items())
        tests = {rule.id: (compiled.sql, pl.Boolean()) for rule, compiled in self._filters.items()}
        results = (
            evaluate(pl.concat([_SCHEMA.to_frame(), rows], how="diagonal").lazy(), tests).fill_null(False).collect()
        )
        return {rule: results[rule.id].to_numpy(writable=True) for rule in self._filters}
