"""The SQL conditions of the settings, over a table's columns."""

import polars as pl

from cx_pipeline.builds.selection import Selection
from cx_pipeline.errors import SettingsError, did_you_mean
from cx_pipeline.field_paths import ROOTS

_FIELD_COLUMN = tuple(f"{root}__" for root in ROOTS)


def filtered(selection: Selection, condition: str | None, owner: str) -> pl.LazyFrame:
    """The rows that meet the condition. A field's column that no event has brought yet is null."""
    rows = selection.rows
    if not condition:
        return rows
    try:
        predicate = pl.sql_expr(condition)
        schema = rows.collect_schema()
        unknown = set(predicate.meta.root_names()) - set(schema)
        for name in unknown:
            if not name.startswith(_FIELD_COLUMN):
                raise SettingsError(f"The filter of {owner} names no column: {name}.{did_you_mean(name, schema)}")
        absent = [pl.lit(None).alias(name) for name in unknown]
        schema.to_frame().with_columns(absent).filter(predicate)  # finds a wrong type before any file is read
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise SettingsError(
            f"The filter of {owner} cannot be used: {cause}. Write a SQL condition on its columns."
        ) from None
    return rows.with_columns(absent).filter(predicate)
