"""What every type of the schema can do with JSON values.

Each type states its rule twice. `wire` is a msgspec type that accepts, at C speed, only values that need no
further check. `conform` is the whole rule, and sees only what `wire` refused. Both give the same Python shapes, which
`to_arrow` turns into a column.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec
import polars as pl
import pyarrow as pa

from cx_pipeline.fields.paths import step

_SHOWN_CHARACTERS = 60
encode_json = msgspec.json.Encoder(decimal_format="number").encode


class RecordError(Exception):
    """Why one record is rejected, and where in it."""

    def __init__(self, reason: str, *place: str | int) -> None:
        self.reason = reason
        self.place = place

    def below(self, *parents: str | int) -> "RecordError":
        return RecordError(self.reason, *parents, *self.place)

    @property
    def path(self) -> str:
        return "".join(f"[{key}]" if isinstance(key, int) else step(key) for key in self.place).removeprefix(".")


def shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    text = encode_json(value).decode()
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"


def wrong_type(expected: str, value: Any) -> RecordError:
    return RecordError(f"expected {expected}, got {shown(value)}")


def is_number(value: Any) -> bool:
    return type(value) in (int, float, Decimal)


def flat_array(values: Sequence[Any], dtype: type[pl.DataType]) -> pa.Array:
    """`pa.array` would import pandas where it is installed, which takes as long as 300,000 messages."""
    return pl.Series(values, dtype=dtype).to_arrow()


class Codec(ABC):
    wire: Any
    arrow_type: pa.DataType
    blank: Any
    """Any valid value. It is a placeholder below a null parent, where Parquet stores nothing."""

    @abstractmethod
    def conform(self, value: Any) -> Any:
        """The decoded JSON value, which is not null, in the shape of `wire`. Raises RecordError."""

    @abstractmethod
    def to_arrow(self, values: list[Any]) -> pa.Array:
        """From values in the shape of `wire`, and None."""
