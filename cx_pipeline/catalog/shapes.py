"""Column types as Glue spells them, and as trees that can be merged."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import pyarrow as pa

Shape: TypeAlias = "str | list[Shape] | dict[str, Shape] | None"
"""A type's name, an array of its one item, a struct, or None where only nulls were seen."""
Fields: TypeAlias = dict[str, Shape]

PLAIN_NAME = re.compile(r"[a-z0-9_]{1,255}")
_WHOLE_NUMBERS = ("tinyint", "smallint", "int", "bigint")
_NUMBERS = (*_WHOLE_NUMBERS, "float", "double")
_SCALARS = {
    "bool": "boolean",
    "int8": "tinyint",
    "int16": "smallint",
    "int32": "int",
    "int64": "bigint",
    # Athena has no unsigned types, and reads a Parquet integer's bits as signed.
    "uint8": "smallint",
    "uint16": "int",
    "uint32": "bigint",
    "uint64": "bigint",
    "float": "float",
    "double": "double",
    "date32": "date",
    "date64": "date",
    "timestamp": "timestamp",
    # Nor has it a time of day for tables. These give the stored number.
    "time32": "int",
    "time64": "bigint",
    "duration": "bigint",
    "string": "string",
    "large_string": "string",
    "string_view": "string",
}


def fields_of(fields: Iterable[pa.Field]) -> Fields:
    """Athena finds Parquet columns by name, in any letter case."""
    return {field.name.lower(): _shape_of(field.type) for field in fields}


def _shape_of(arrow_type: pa.DataType) -> Shape:
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _shape_of(arrow_type.storage_type)
    if pa.types.is_null(arrow_type):
        return None
    if pa.types.is_dictionary(arrow_type):
        return _shape_of(arrow_type.value_type)
    if pa.types.is_struct(arrow_type):
        # A type's spelling has no way to quote a name, and one such member would break the whole table.
        return {name: shape for name, shape in fields_of(arrow_type).items() if PLAIN_NAME.fullmatch(name)}
    if pa.types.is_map(arrow_type):
        return f"map<{spell(_shape_of(arrow_type.key_type))},{spell(_shape_of(arrow_type.item_type))}>"
    if pa.types.is_nested(arrow_type):
        return [_shape_of(arrow_type.value_type)]
    if pa.types.is_decimal(arrow_type) and arrow_type.precision <= 38:
        return f"decimal({arrow_type.precision},{arrow_type.scale})"
    return _SCALARS.get(str(arrow_type).partition("[")[0], "binary")


def spell(shape: Shape) -> str:
    if isinstance(shape, list):
        return f"array<{spell(shape[0])}>"
    if isinstance(shape, dict) and shape:
        return f"struct<{','.join(f'{name}:{spell(member)}' for name, member in shape.items())}>"
    return shape if isinstance(shape, str) else "string"


def parse(spelling: str) -> Shape:
    """The reverse of `spell`."""
    kind, _, inside = spelling.removesuffix(">").partition("<")
    if kind == "array":
        return [parse(inside)]
    if kind != "struct":
        return spelling
    members, depth, start = [], 0, 0
    for mark in re.finditer("[<>(),]", inside + ","):
        depth += (mark[0] in "<(") - (mark[0] in ">)")
        if mark[0] == "," and not depth:
            members.append(inside[start : mark.start()].partition(":"))
            start = mark.end()
    return {name.strip(): parse(member.strip()) for name, _, member in members}


def widened(one: Shape, other: Shape) -> Shape:
    """A shape that holds the values of both. Text holds anything."""
    if one is None or other is None or one == other:
        return other if one is None else one
    if isinstance(one, dict) and isinstance(other, dict):
        return merged_fields([one, other])
    if isinstance(one, list) and isinstance(other, list):
        return [widened(one[0], other[0])]
    if one in _WHOLE_NUMBERS and other in _WHOLE_NUMBERS:
        return max(one, other, key=_WHOLE_NUMBERS.index)
    return "double" if one in _NUMBERS and other in _NUMBERS else "string"


def merged_fields(records: Iterable[Mapping[str, Shape]]) -> Fields:
    merged: Fields = {}
    for record in records:
        for name, shape in record.items():
            merged[name] = widened(merged.get(name), shape)
    return merged


def extended(known: Shape, found: Shape) -> Shape:
    """`known` with the struct members that only `found` has. No type changes."""
    if isinstance(known, dict) and isinstance(found, dict):
        return known | {name: extended(known.get(name, shape), shape) for name, shape in found.items()}
    if isinstance(known, list) and isinstance(found, list):
        return [extended(known[0], found[0])]
    return known


def in_lower_case(fields: Fields) -> Fields:
    """At every depth. Members that then have one name are merged."""

    def lowered(shape: Shape) -> Shape:
        if isinstance(shape, list):
            return [lowered(shape[0])]
        return in_lower_case(shape) if isinstance(shape, dict) else shape

    return merged_fields({name.lower(): lowered(shape)} for name, shape in fields.items())
