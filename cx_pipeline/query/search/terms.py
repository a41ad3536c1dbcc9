"""The tests that a search makes of single values, for each way that `events` stores them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

import polars as pl

from cx_pipeline.errors import UsageError
from cx_pipeline.fields.kinds import LONG_RANGE, NUMBER_TEXT, to_json
from cx_pipeline.fields.paths import ROOTS
from cx_pipeline.fields.timestamps import read_timestamps


class Term(ABC):
    words = ""
    """Every text that it matches has these words."""

    def reads(self, kind: str) -> bool:
        """False when no value of the kind can match."""
        return True

    def may_be_in(self, texts: pl.Series) -> pl.Series:
        """A quick test, which also holds for values that are run together."""
        return texts.is_not_null()

    def in_column(self, values: pl.Series, kind: str) -> pl.Series:
        """`kind` is a field's, or the name of the column `timestamp`, `overflow` or `raw_data`."""
        if kind.startswith("list<"):
            return self.in_lists(values, item_kind(kind))
        if kind == "overflow":  # an id can be a key
            paths = values.map.keys().list.eval(pl.element().str.replace(f"^({'|'.join(ROOTS)})", ""))
            return self._in_paths(paths) | self.in_lists(values.map.values(), "json")
        if kind == "json":
            return self._in_json(values)
        return self._in_scalars(values, "string" if kind == "raw_data" else kind).fill_null(False)

    def in_lists(self, lists: pl.Series, kind: str) -> pl.Series:
        items = lists.to_frame("item").with_row_index().drop_nulls().explode("item")
        rows = items["index"].filter(self.in_column(items["item"], kind))
        return nowhere(len(lists)).scatter(rows.unique(maintain_order=True), True)

    def in_members(self, texts: pl.Series, keys: Sequence[str]) -> pl.Series:
        """Of JSON texts: the values at or below those keys, through any arrays."""
        distinct = texts.drop_nulls().unique()
        parsed = (json.loads(text, parse_float=_plain_number, parse_int=str) for text in distinct)
        scalars = pl.Series([list(_scalars(value, ".".join(keys))) for value in parsed], dtype=pl.List(pl.String))
        return texts.is_in(distinct.filter(self.in_lists(scalars, "string")).implode()).fill_null(False)

    def _in_json(self, texts: pl.Series) -> pl.Series:
        return self.in_members(texts, ())

    def _in_paths(self, paths: pl.Series) -> pl.Series:
        return nowhere(len(paths))

    @abstractmethod
    def _in_scalars(self, values: pl.Series, kind: str) -> pl.Series: ...


class Exists(Term):
    def in_column(self, values: pl.Series, kind: str) -> pl.Series:
        return self._in_scalars(values, kind)

    def _in_scalars(self, values: pl.Series, kind: str) -> pl.Series:
        return values.is_not_null()


@dataclass(unsafe_hash=True)
class Pattern(Term):
    """A regular expression, over each value as text."""

    pattern: str
    words: str = ""

    def __post_init__(self) -> None:
        try:
            pl.Series([""]).str.contains(self.pattern)
        except pl.exceptions.PolarsError as error:
            cause = str(error).rpartition("error: ")[2].splitlines()[0].rstrip(".")
            raise UsageError(f"A regular expression cannot be used: {cause}. Put plain text in quotes.") from None

    def reads(self, kind: str) -> bool:
        return kind != "timestamp"

    def _in_scalars(self, values: pl.Series, kind: str) -> pl.Series:
        return as_text(values, kind).str.contains(self.pattern)


Bound = Decimal | datetime | str


@dataclass(frozen=True)
class Range(Term):
    """Of numbers, times or texts, as its bounds are. With none, it holds every number."""

    low: Bound | None = None
    high: Bound | None = None
    includes_low: bool = True
    includes_high: bool = True

    def reads(self, kind: str) -> bool:
        if kind == "timestamp":
            return self._type is datetime
        return kind != "boolean" and (kind not in ("long", "double") or self._type is Decimal)

    @property
    def _type(self) -> type:
        return next((type(bound) for bound in (self.low, self.high) if bound is not None), Decimal)

    def _in_scalars(self, values: pl.Series, kind: str) -> pl.Series:
        if kind == "string" and self._type is datetime:
            values = read_timestamps(values.fill_null("").rechunk().to_arrow())
        elif kind == "string" and self._type is Decimal:
            texts = values.set(~values.str.contains(NUMBER_TEXT).fill_null(False), None)
            wholes, others = (texts.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64))
            return self._holds(wholes).fill_null(self._holds(others))
        return self._holds(values)

    def _holds(self, values: pl.Series) -> pl.Series:
        value = pl.col("value")
        low, high = (None if bound is None else _literal(bound) for bound in (self.low, self.high))
        above = value == value if low is None else value >= low if self.includes_low else value > low
        below = value == value if high is None else value <= high if self.includes_high else value < high
        return values.to_frame("value").select(above & below).to_series()


def _literal(bound: Bound) -> pl.Expr:
    if not isinstance(bound, Decimal):
        return pl.lit(bound)
    return pl.lit(int(bound), pl.Int64) if bound == int(bound) and int(bound) in LONG_RANGE else pl.lit(float(bound))


def item_kind(kind: str) -> str:
    return kind.removeprefix("list<").removesuffix(">")


def nowhere(height: int) -> pl.Series:
    return pl.Series([False]).new_from_index(0, height)


def as_text(values: pl.Series, kind: str) -> pl.Series:
    return values if kind == "string" else values.to_frame("value").select(to_json(pl.col("value"), kind)).to_series()


def _plain_number(text: str) -> str:
    return format(Decimal(repr(float(text))), "f").removesuffix(".0")


def _scalars(value: object, name: str) -> Iterator[str]:
    """`name` is what is left of the field's dotted name. A key may have dots of its own."""
    if isinstance(value, list):
        yield from (scalar for item in value for scalar in _scalars(item, name))
    elif isinstance(value, dict):
        for key, member in value.items():
            if not name or f"{name}.".startswith(f"{key}."):
                yield from _scalars(member, name[len(key) + 1 :])
    elif value is not None and not name:
        yield value if isinstance(value, str) else json.dumps(value)
