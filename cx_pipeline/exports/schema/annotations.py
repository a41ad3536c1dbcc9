"""Which leaf a physical type and its annotation make, in Parquet's old and new spellings."""

import math
import re
from collections.abc import Callable

import pyarrow as pa

from cx_pipeline.errors import did_you_mean
from cx_pipeline.exports.schema.codec import Codec
from cx_pipeline.exports.schema.scalars import (
    Boolean,
    FixedText,
    Float,
    Integer,
    JsonText,
    Text,
    UnscaledDecimal,
    Uuid,
)
from cx_pipeline.exports.schema.times import Temporal

DecimalLeaf = Callable[[int, int], Codec]
"""Makes the leaf for a precision and a scale."""

_LONGEST_FIXED = 65_536
_MOST_DIGITS = 38
_FIXED = re.compile(r"fixed_len_byte_array\((\d{1,9})\)")
_DECIMAL = re.compile(r"DECIMAL\((\d{1,9})(?:,(\d{1,9}))?\)")
_UNITS = {"MILLIS": ("ms", 10**3), "MICROS": ("us", 10**6), "NANOS": ("ns", 10**9)}


def _whole(arrow_type: pa.DataType) -> Integer:
    span = 2**arrow_type.bit_width
    lowest = 0 if pa.types.is_unsigned_integer(arrow_type) else -span // 2
    return (Temporal if pa.types.is_temporal(arrow_type) else Integer)(arrow_type, lowest, lowest + span - 1)


def _annotated_leaves() -> dict[str, tuple[str, Codec]]:
    """By annotation: the physical type that carries it, and the leaf."""
    leaves: dict[str, tuple[str, Codec]] = {
        **dict.fromkeys(("UTF8", "STRING", "ENUM"), ("binary", Text(pa.string()))),
        "JSON": ("binary", JsonText()),
        "BSON": ("binary", Text(pa.binary())),
        "DATE": ("int32", _whole(pa.date32())),
        "UUID": ("fixed_len_byte_array(16)", Uuid()),
        "FLOAT16": ("fixed_len_byte_array(2)", Float(16)),
        "INTERVAL": ("fixed_len_byte_array(12)", FixedText(12)),
    }
    for bits in (8, 16, 32, 64):
        for family, signed in (("INT", "TRUE"), ("UINT", "FALSE")):
            leaf = _whole(pa.type_for_alias(f"{family}{bits}"))
            for spelling in (f"{family}_{bits}", f"INTEGER({bits},{signed})", f"INT({bits},{signed})"):
                leaves[spelling] = (f"int{max(bits, 32)}", leaf)
    for name, (unit, per_second) in _UNITS.items():
        time_type = pa.time32(unit) if unit == "ms" else pa.time64(unit)
        for suffix, zone in ((f"_{name}", "UTC"), (f"({name},TRUE)", "UTC"), (f"({name},FALSE)", None)):
            leaves[f"TIME{suffix}"] = (f"int{time_type.bit_width}", Temporal(time_type, 0, 86_400 * per_second - 1))
            leaves[f"TIMESTAMP{suffix}"] = ("int64", _whole(pa.timestamp(unit, zone)))
    return leaves


_ANNOTATED = _annotated_leaves()
_PLAIN = {
    "boolean": Boolean(),
    "int32": _whole(pa.int32()),
    "int64": _whole(pa.int64()),
    "int96": FixedText(12),
    "float": Float(32),
    "double": Float(64),
    "binary": Text(pa.binary()),
}


def plain_leaf(physical: str) -> Codec:
    """`physical` is in lower case, without spaces. Raises ValueError."""
    if fixed := _FIXED.fullmatch(physical):
        if not 1 <= int(fixed[1]) <= _LONGEST_FIXED:
            raise ValueError(f"the length of a fixed_len_byte_array is 1 to {_LONGEST_FIXED}")
        return FixedText(int(fixed[1]))
    if physical not in _PLAIN:
        raise ValueError(
            f"{physical!r} is not a type. Choose from {', '.join(_PLAIN)}, fixed_len_byte_array(N) and group; "
            "text is `binary NAME (STRING)`"
        )
    return _PLAIN[physical]


def annotated_leaf(physical: str, annotation: str, scaled: DecimalLeaf) -> Codec:
    """`annotation` is in upper case, without spaces. Raises ValueError."""
    if annotation == "NONE":
        return plain_leaf(physical)
    if decimal := _DECIMAL.fullmatch(annotation):
        return _decimal(physical, int(decimal[1]), int(decimal[2] or 0), scaled)
    if annotation not in _ANNOTATED:
        hint = did_you_mean(annotation, [*_ANNOTATED, "DECIMAL(9,2)"])
        raise ValueError(f"{annotation} is not an annotation of a primitive.{hint}")
    carrier, leaf = _ANNOTATED[annotation]
    if physical != carrier:
        raise ValueError(f"{annotation} annotates {carrier}, not {physical}")
    return leaf


def _decimal(physical: str, precision: int, scale: int, scaled: DecimalLeaf) -> Codec:
    fixed = _FIXED.fullmatch(physical)
    width = int(fixed[1]) if fixed else {"int32": 4, "int64": 8, "binary": 16}.get(physical)
    if width is None:
        raise ValueError(f"DECIMAL annotates int32, int64, binary or fixed_len_byte_array, not {physical}")
    most = min(_MOST_DIGITS, int((8 * width - 1) * math.log10(2)))
    if not (1 <= precision <= most and scale <= precision):
        raise ValueError(f"a DECIMAL in {physical} has a precision of 1 to {most}, and a scale no greater")
    return scaled(precision, scale) if scale else UnscaledDecimal(precision, 0)
