"""Decodes a column of JSON texts or values into a field's shape: in bulk, and one by one only where that fails."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from itertools import repeat
from typing import Any

import msgspec

from cx_pipeline.exports.schema.codec import RecordError, wrong_type
from cx_pipeline.exports.schema.fields import SchemaField

RecordErrors = dict[int, RecordError]
"""By position in the batch."""

UNDECODABLE = (msgspec.DecodeError, UnicodeError, RecursionError, InvalidOperation)
_decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode


def map_with_fallback(
    quick: Callable[[Any], Any], thorough: Callable[[Any], Any], items: Iterable[Any], blank: Any
) -> tuple[list[Any], RecordErrors]:
    """`thorough` gets the items that `quick` fails on. Where it raises RecordError, the result holds `blank`."""
    inputs = list(items)
    results: list[Any] = []
    errors = {}
    remaining = map(quick, inputs)
    while len(results) < len(inputs):
        # The loop runs in C. After an error, `results` keeps what came before and `remaining` goes on after it.
        try:
            results.extend(remaining)
        except (*UNDECODABLE, TypeError):
            try:
                results.append(thorough(inputs[len(results)]))
            except RecordError as error:
                errors[len(results)] = RecordError(error.reason, *error.place)  # without the frames it holds
                results.append(blank)
    return results, errors


def not_json(error: Exception) -> RecordError:
    if isinstance(error, RecursionError):
        return RecordError("the JSON is nested too deeply")
    if isinstance(error, InvalidOperation):
        return RecordError("a number's exponent is out of range")
    return RecordError("the text is not UTF-8" if isinstance(error, UnicodeError) else f"not valid JSON: {error}")


class ValueReader:
    """For values that are decoded already."""

    def __init__(self, field: SchemaField) -> None:
        self.field = field

    def read(self, values: list[Any]) -> tuple[list[Any], RecordErrors]:
        wire: Any = self.field.wire
        with suppress(msgspec.ValidationError):
            return msgspec.convert(values, list[wire]), {}
        return map_with_fallback(lambda value: msgspec.convert(value, wire), self.field.conform, values, None)


class JsonReader(ValueReader):
    """For JSON texts. An object or an array that was embedded in the message stands for its own text."""

    def __init__(self, field: SchemaField, origin: str, *, is_root: bool = False) -> None:
        super().__init__(field)
        self._origin = origin
        self._is_root = is_root
        self._decode = msgspec.json.Decoder(field.wire, float_hook=Decimal).decode

    def read(self, values: list[Any]) -> tuple[list[Any], RecordErrors]:
        if values and all(map(isinstance, values, repeat(msgspec.Struct))):  # decoded along with the message
            return values, {}
        return map_with_fallback(self._decode, self._read_one, values, None)

    def _read_one(self, value: Any) -> Any:
        if value is None:
            raise RecordError(f"the message has no {self._origin}")
        try:
            value = _decode_exactly(value) if isinstance(value, str | bytes) else value
        except UNDECODABLE as error:
            raise RecordError(f"{self._origin}: {not_json(error).reason}") from None
        if self._is_root and not isinstance(value, dict | msgspec.Struct):
            raise wrong_type(f"a JSON object in {self._origin}", value)
        return self.field.conform(value)
