"""Keeps the union of frames narrow. Each of its columns costs a cell in every row, however few rows use it."""

from collections import Counter
from collections.abc import Collection

import polars as pl

from cx_pipeline.fields.kinds import ROW, Field, field_keys, lists_by_row, to_json

_SURE_COLUMNS = 32
_COLUMN_SHARE = 8  # past those, a field keeps its column if one row of so many has it


def narrowed(frames: list[pl.DataFrame], rare_name: str, always_columns: Collection[str]) -> list[pl.DataFrame]:
    """Moves the values of seldom used fields into a column of rare cells. `always_columns` are lower-case paths."""
    uses: Counter[str] = Counter()
    for frame in frames:
        uses.update({key: frame[key].count() for key in field_keys(frame)})
    height = sum(map(len, frames))
    rare = {
        key
        for key, count in uses.most_common()[_SURE_COLUMNS:]
        if count * _COLUMN_SHARE < height and Field.from_key(key).path.lower() not in always_columns
    }

    def narrow(frame: pl.DataFrame) -> pl.DataFrame:
        if not (keys := [key for key in frame.columns if key in rare]):
            return frame
        texts = pl.select(to_json(pl.lit(frame[key]), Field.from_key(key).kind).alias(key) for key in keys)
        cells = texts.with_row_index(ROW).unpivot(index=ROW, variable_name="field", value_name="text").drop_nulls()
        kept = [values for values in frame.get_columns() if values.name not in rare]
        return pl.DataFrame([*kept, lists_by_row(cells, len(frame)).alias(rare_name)])

    return list(map(narrow, frames))
