"""`[columns.NAME]`: one name over several paths."""

from typing import Literal

from msgspec import field

from cx_pipeline.fields.named import NamedColumn
from cx_pipeline.fields.paths import ROOTS, normalise_path
from cx_pipeline.settings.aggregates import check_column_name
from cx_pipeline.settings.section import Section


class ColumnSettings(Section, frozen=True, kw_only=True):
    type: Literal["string", "long", "double", "boolean"] = "string"
    paths: tuple[str, ...] | str = field(name="from")

    def __post_init__(self) -> None:
        if not self.column.paths:
            raise ValueError('from is empty. Give the paths, such as ["data.status", "data.http.code"]')

    @property
    def column(self) -> NamedColumn:
        return NamedColumn(
            self.type, tuple(map(normalise_path, [self.paths] if isinstance(self.paths, str) else self.paths))
        )


def check_free_name(name: str) -> None:
    from cx_pipeline.fields.fixed_columns import FIXED_COLUMNS  # it imports Polars

    check_column_name(name)
    if name in (*FIXED_COLUMNS, "position", "team_id", "dt", "hr") or name.partition("__")[0] in ROOTS:
        raise ValueError(f"columns.{name}: the tables have a column of that name, or may get one. Choose another")
