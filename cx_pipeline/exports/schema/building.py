"""Checks a schema's declarations and builds its tree of types."""

from collections.abc import Callable

import lark

from cx_pipeline.exports.schema.annotations import DecimalLeaf, annotated_leaf, plain_leaf
from cx_pipeline.exports.schema.codec import Codec
from cx_pipeline.exports.schema.collections import List, Map, Repeated
from cx_pipeline.exports.schema.fields import IfMissing, SchemaField
from cx_pipeline.exports.schema.groups import ParquetGroup
from cx_pipeline.exports.schema.scalars import AlsoFromText, ExactDecimal, Float, Integer
from cx_pipeline.exports.schema.syntax import Declaration, SchemaError, parse_declarations
from cx_pipeline.fields.names import hive_name

MAX_DEPTH = 32
MAX_LEAVES = 5000
_MAP_ANNOTATIONS = ("MAP", "MAP_KEY_VALUE")
_LIST_FORM = "a LIST holds exactly `repeated group list { optional TYPE element; }`, where the element may be required"
_MAP_FORM = (
    "a MAP holds exactly `repeated group key_value { required PRIMITIVE key; optional TYPE value; }`, "
    "where the value may be required"
)


class Schema:
    """A message schema. Raises SchemaError with the line and column of what is wrong."""

    def __init__(
        self,
        text: str,
        *,
        hive_compatible: bool = False,
        decimal: DecimalLeaf = ExactDecimal,
        numbers_from_text: bool = False,
    ) -> None:
        self._numbers_from_text = numbers_from_text
        self._hive_compatible = hive_compatible
        self._decimal = decimal
        self.leaves = 0
        self.has_exact_decimals = False
        self.root = ParquetGroup(self._fields(parse_declarations(text), ()))

    def _fields(self, declarations: list[Declaration], parents: tuple[Declaration, ...]) -> list[SchemaField]:
        taken: dict[str, lark.Token] = {}
        fields = []
        for declaration in declarations:
            name = declaration.name
            column = hive_name(name) if self._hive_compatible else str(name)
            if earlier := taken.get(column):
                how = "is declared twice" if earlier == name else f"becomes {column!r} under hive_compatible"
                raise SchemaError(name, f"{str(name)!r} {how}: see {str(earlier)!r} on line {earlier.line}. Keep one")
            taken[column] = name
            fields.append(self._field(declaration, column, parents))
        return fields

    def _field(self, declaration: Declaration, column: str, parents: tuple[Declaration, ...]) -> SchemaField:
        name = str(declaration.name)
        if len(parents) >= MAX_DEPTH:
            raise SchemaError(declaration.name, f"a schema nests at most {MAX_DEPTH} deep. Use a JSON column below")
        codec = self._group(declaration, (*parents, declaration)) if declaration.children else self._leaf(declaration)
        if declaration.repetition == "optional":
            return SchemaField(name, codec, True, IfMissing.NULL, column)
        if declaration.repetition == "repeated":
            if isinstance(codec, List | Map):
                raise SchemaError(declaration.name, "a LIST or MAP is required or optional, not repeated")
            element = SchemaField(name, codec, False, IfMissing.REJECT, "element")
            return SchemaField(name, Repeated(element), False, IfMissing.EMPTY, column)
        # Mozilla's rule: below an optional or repeated parent, a missing group is judged by its own fields.
        is_lenient = declaration.children and any(parent.repetition != "required" for parent in parents)
        is_entry = len(parents) > 1 and parents[-2].annotation in ("LIST", *_MAP_ANNOTATIONS)
        return SchemaField(
            name, codec, False, IfMissing.EMPTY if is_lenient and not is_entry else IfMissing.REJECT, column
        )

    def _leaf(self, declaration: Declaration) -> Codec:
        self.leaves += 1
        if self.leaves > MAX_LEAVES:
            raise SchemaError(declaration.name, f"a schema has at most {MAX_LEAVES} primitives. Split the export")
        leaf = _located(declaration.type, plain_leaf)
        if declaration.annotation:
            physical = str(declaration.type)
            leaf = _located(declaration.annotation, lambda name: annotated_leaf(physical, name, self._decimal))
        self.has_exact_decimals |= isinstance(leaf, ExactDecimal)
        is_number = isinstance(leaf, Integer | Float | ExactDecimal)
        return AlsoFromText(leaf) if self._numbers_from_text and is_number else leaf

    def _group(self, group: Declaration, parents: tuple[Declaration, ...]) -> Codec:
        if group.annotation is None or group.annotation == "TUPLE":
            return ParquetGroup(self._fields(group.children, parents), by_position=group.annotation is not None)
        entry = group.children[0]
        is_wrapped = len(group.children) == 1 and entry.repetition == "repeated"
        is_wrapped &= all(part.repetition != "repeated" for part in entry.children)
        if group.annotation == "LIST":
            if not is_wrapped or entry.name not in ("list", "bag") or len(entry.children) != 1:
                raise SchemaError(entry.name, _LIST_FORM)
            return List(self._field(entry.children[0], "element", (*parents, entry)))
        if group.annotation in _MAP_ANNOTATIONS:
            if not is_wrapped or [part.name for part in entry.children] != ["key", "value"]:
                raise SchemaError(entry.name, _MAP_FORM)
            if (key := entry.children[0]).children or key.repetition != "required":
                raise SchemaError(key.name, _MAP_FORM)
            return Map(*self._fields(entry.children, (*parents, entry)))
        raise SchemaError(group.annotation, f"a group's annotation is LIST, MAP or TUPLE, not {group.annotation}")


def _located(written: lark.Token, build: Callable[[str], Codec]) -> Codec:
    try:
        return build(str(written))
    except ValueError as error:
        raise SchemaError(written, str(error)) from None
