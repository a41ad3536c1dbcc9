"""The leaves of a schema. Unless told to, none converts between text, numbers and booleans."""

import math
import re
import struct
from decimal import Context, Decimal
from typing import Annotated, Any

import msgspec
import polars as pl
import pyarrow as pa
from msgspec import Meta

from cx_pipeline.exports.schema.codec import Codec, RecordError, encode_json, flat_array, is_number, shown, wrong_type
from cx_pipeline.fields.kinds import EXACT_IN_DOUBLE, NUMBER_TEXT

_LARGEST_LONG = 2**63 - 1
_DEEPEST_JSON = 64
_LONGEST_NUMBER = 400
_DIGITS_IN_DOUBLE = 15
_WIDE = Context(prec=80)  # the default rounds to 28 digits, and a column has up to 38
_FLOATS = {16: ("e", 11, pa.float16()), 32: ("f", 24, pa.float32()), 64: ("d", 53, pa.float64())}
"""By width: the `struct` code, the bits of precision and the column type."""


class Boolean(Codec):
    wire = bool
    arrow_type = pa.bool_()
    blank = False

    def conform(self, value: Any) -> Any:
        if not isinstance(value, bool):
            raise wrong_type("true or false", value)
        return value

    def to_arrow(self, values: list[Any]) -> pa.Array:
        return flat_array(values, pl.Boolean)


class Integer(Codec):
    blank = 0

    def __init__(self, arrow_type: pa.DataType, lowest: int, highest: int) -> None:
        self.arrow_type = arrow_type
        self._lowest, self._highest = lowest, highest
        # msgspec's bounds stop at 64 bits with a sign.
        self.wire = Annotated[int, Meta(ge=max(lowest, -_LARGEST_LONG), le=min(highest, _LARGEST_LONG))]

    def conform(self, value: Any) -> Any:
        if not is_number(value):
            raise wrong_type("a whole number", value)
        if not self._lowest <= value <= self._highest:
            raise RecordError(f"{shown(value)} is outside the column's range, {self._lowest} to {self._highest}")
        if value != int(value):
            raise RecordError(f"{shown(value)} would be cut: the column holds whole numbers")
        if isinstance(value, float) and abs(value) >= EXACT_IN_DOUBLE:
            raise RecordError(f"{shown(value)} may have lost digits: write it without a fraction or an exponent")
        return int(value)

    def to_arrow(self, values: list[Any]) -> pa.Array:
        numbers = flat_array(values, pl.UInt64 if self._highest > _LARGEST_LONG else pl.Int64)
        if pa.types.is_temporal(self.arrow_type) and self.arrow_type.bit_width == 32:
            numbers = numbers.cast(pa.int32())
        return numbers.cast(self.arrow_type)


class UnscaledDecimal(Integer):
    """As Parquet stores it: 12345 in DECIMAL(5,2) reads back as 123.45."""

    def __init__(self, precision: int, scale: int) -> None:
        super().__init__(pa.decimal128(precision, scale), 1 - 10**precision, 10**precision - 1)

    def to_arrow(self, values: list[Any]) -> pa.Array:
        digits = flat_array([None if value is None else str(value) for value in values], pl.String)
        return digits.cast(pa.decimal128(self.arrow_type.precision, 0)).view(self.arrow_type)


class ExactDecimal(Codec):
    """The number as it was written: 20 and 20.00 are the same. One that the column would round is rejected."""

    blank = 0

    def __init__(self, precision: int, scale: int) -> None:
        self.arrow_type = pa.decimal128(precision, scale)
        self._name = f"DECIMAL({precision},{scale})"
        self._limit = 10 ** (precision - scale)
        self._step = Decimal(1).scaleb(-scale)
        highest = min(self._limit - 1, _LARGEST_LONG)
        self.wire = Annotated[int, Meta(ge=-highest, le=highest)]

    def conform(self, value: Any) -> Any:
        if not is_number(value):
            raise wrong_type("a number", value)
        if not -self._limit < value < self._limit:
            raise RecordError(f"{shown(value)} is outside the range of {self._name}")
        number = Decimal(repr(value) if isinstance(value, float) else value)
        stored = number.quantize(self._step, context=_WIDE)
        if stored != number:
            raise RecordError(f"{shown(value)} would be rounded in {self._name}")
        return stored

    def to_arrow(self, values: list[Any]) -> pa.Array:
        texts = [None if value is None else f"{Decimal(value):f}" for value in values]
        return flat_array(texts, pl.String).cast(self.arrow_type)


class DecimalFromDouble(ExactDecimal):
    """`events` keeps a fraction as its nearest double, whose last digits need not be those that were logged."""

    def conform(self, value: Any) -> Any:
        stored = super().conform(value)
        is_long = len(stored.normalize(_WIDE).as_tuple().digits) > _DIGITS_IN_DOUBLE or abs(value) >= EXACT_IN_DOUBLE
        if is_long and not isinstance(value, int) and math.ulp(value) > self._step:
            raise RecordError(f"{shown(value)} may have lost digits: `events` keeps 15 digits of a fraction exactly")
        return stored


class Float(Codec):
    """A fraction becomes the nearest value of the column's width. A whole number must be held exactly."""

    blank = 0.0

    def __init__(self, bits: int) -> None:
        code, precision, self.arrow_type = _FLOATS[bits]
        self._packer = struct.Struct(f"<{code}")
        self.wire = Annotated[float, Meta(gt=-(2**precision), lt=2**precision)]

    def conform(self, value: Any) -> Any:
        if not is_number(value):
            raise wrong_type("a number", value)
        try:
            (stored,) = self._packer.unpack(self._packer.pack(float(value)))
        except OverflowError:
            stored = math.inf
        if math.isinf(stored):
            raise RecordError(f"{shown(value)} is outside the range of a {self.arrow_type}")
        if isinstance(value, int) and stored != value:
            raise RecordError(f"{shown(value)} would be rounded to {stored:.0f} in a {self.arrow_type}")
        return float(value)

    def to_arrow(self, values: list[Any]) -> pa.Array:
        return flat_array(values, pl.Float64).cast(self.arrow_type)


class AlsoFromText(Codec):
    """A column of numbers that takes text too, if that is a plain JSON number."""

    def __init__(self, numbers: Codec) -> None:
        self._numbers = numbers
        self.wire, self.arrow_type, self.blank = numbers.wire, numbers.arrow_type, numbers.blank

    def conform(self, value: Any) -> Any:
        if isinstance(value, str) and len(value) <= _LONGEST_NUMBER and re.fullmatch(NUMBER_TEXT, value):
            value = Decimal(value) if "." in value else int(value)
        return self._numbers.conform(value)

    def to_arrow(self, values: list[Any]) -> pa.Array:
        return self._numbers.to_arrow(values)


class Text(Codec):
    wire: Any = str
    blank = ""

    def __init__(self, arrow_type: pa.DataType) -> None:
        self.arrow_type = arrow_type

    def conform(self, value: Any) -> Any:
        if not isinstance(value, str):
            raise wrong_type("text", value)
        return value

    def to_arrow(self, values: list[Any]) -> pa.Array:
        return flat_array(values, pl.String).cast(self.arrow_type)


class FixedText(Text):
    def __init__(self, length: int) -> None:
        super().__init__(pa.binary(length))
        self.wire = Annotated[str, Meta(pattern=rf"\A[\x00-\x7f]{{{length}}}\Z")]
        self.blank = " " * length

    def conform(self, value: Any) -> Any:
        if (length := len(super().conform(value).encode())) != self.arrow_type.byte_width:
            raise RecordError(f"expected {self.arrow_type.byte_width} bytes, got {length}")
        return value


class Uuid(Codec):
    _SPELLING = r"(?i)\A[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\Z"
    wire = Annotated[str, Meta(pattern=_SPELLING)]
    arrow_type = pa.uuid()
    blank = "0" * 32

    def conform(self, value: Any) -> Any:
        if not isinstance(value, str) or not re.match(self._SPELLING, value):
            raise wrong_type("a UUID", value)
        return value

    def to_arrow(self, values: list[Any]) -> pa.Array:
        raw = flat_array([value and bytes.fromhex(value.replace("-", "")) for value in values], pl.Binary)
        return self.arrow_type.wrap_array(raw.cast(self.arrow_type.storage_type))


class JsonText(Codec):
    """Text must be JSON already, or readers would fail on the whole file. Any other value is written as JSON."""

    arrow_type = pa.json_()
    blank = "null"

    def __init__(self) -> None:
        scalar: Any = str | int | float | bool | None
        inner = scalar
        for _ in range(3):  # deeper values need `conform` to measure them
            containers = dict[str, inner] | list[inner]  # type: ignore[valid-type]
            inner = containers | scalar
        self.wire = containers | int | float | bool

    def conform(self, value: Any) -> Any:
        if isinstance(value, str):
            try:
                msgspec.json.decode(value, type=msgspec.Raw)
            except (msgspec.DecodeError, RecursionError):
                raise wrong_type("JSON text", value) from None
        level = [value]
        for _ in range(_DEEPEST_JSON + 1):
            nested = (item for item in level if isinstance(item, dict | list))
            level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
            if not level:
                return value
        raise RecordError(f"the value is nested more than {_DEEPEST_JSON} deep")

    def to_arrow(self, values: list[Any]) -> pa.Array:
        texts = [value if value is None or isinstance(value, str) else encode_json(value).decode() for value in values]
        return self.arrow_type.wrap_array(flat_array(texts, pl.String).cast(pa.string()))


class Unstored(Codec):
    """Any value, for the parts of a message that are looked at but have no column."""

    wire = Any
    arrow_type = pa.null()
    blank = None

    def conform(self, value: Any) -> Any:
        return value

    def to_arrow(self, values: list[Any]) -> pa.Array:
        return pa.nulls(len(values))
