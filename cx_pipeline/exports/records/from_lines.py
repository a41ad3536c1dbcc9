"""Lines of JSON as messages."""

from collections.abc import Mapping
from decimal import Decimal
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec

from cx_pipeline.exports.json_lines import MAX_LINE_BYTES, Lines
from cx_pipeline.exports.records.decoding import UNDECODABLE, map_with_fallback, not_json
from cx_pipeline.exports.records.messages import LINE, SIZE, Messages, Variable
from cx_pipeline.exports.schema.codec import RecordError

_KEPT_OF_A_LONG_LINE = 10_000


class LineDecoder:
    """Decodes only the headers and fields that the export reads. A bare record has both as its top-level keys."""

    def __init__(
        self,
        variables: set[Variable],
        embeddable: Mapping[Variable, Any],
        *,
        bare_records: bool,
        every_digit: bool = False,
    ) -> None:
        float_hook = _keeping_every_digit if every_digit else None
        self._variables = variables
        self._keys = {
            variable: ("Fields", variable.name) if variable.in_fields and not bare_records else (variable.name,)
            for variable in sorted(variables - {LINE, SIZE})
        }
        self._attributes = {key: f"f{number}" for number, key in enumerate(set().union(*self._keys.values()))}
        self._quick = msgspec.json.Decoder(self._envelope(embeddable), float_hook=float_hook)
        self._thorough = msgspec.json.Decoder(self._envelope({}), float_hook=float_hook)
        self._untyped = msgspec.json.Decoder(float_hook=float_hook)
        self._blank = self._thorough.decode("{}")

    def _envelope(self, embeddable: Mapping[Variable, Any]) -> Any:
        def struct(types: Mapping[str, Any], defaults: Mapping[str, Any]) -> Any:
            fields = [(self._attributes[key], kind, defaults.get(key)) for key, kind in types.items()]
            return msgspec.defstruct("Message", fields, rename={self._attributes[key]: key for key in types}, gc=False)

        types = {
            keys: embeddable[variable] | str | None if variable in embeddable else Any
            for variable, keys in self._keys.items()
        }
        headers = {keys[0]: kind for keys, kind in types.items() if len(keys) == 1}
        if fields := {keys[1]: kind for keys, kind in types.items() if len(keys) == 2}:
            inner = struct(fields, {})
            return struct(headers | {"Fields": inner}, {"Fields": msgspec.field(default_factory=inner)})
        return struct(headers, {})

    def decode(self, lines: Lines) -> Messages:
        texts = lines.texts
        messages = Messages(len(texts), {}, partial(_describe, lines))
        if self._keys or LINE not in self._variables:
            decoded, messages.unreadable = map_with_fallback(self._quick.decode, self._decode_one, texts, self._blank)
            for variable, keys in self._keys.items():
                getter = attrgetter(".".join(self._attributes[key] for key in keys))
                messages.columns[variable] = list(map(getter, decoded))
        if LINE in self._variables:
            messages.columns[LINE] = texts
        if SIZE in self._variables:
            messages.columns[SIZE] = [len(text.rstrip(b"\r\n")) for text in texts]
        if len(texts[0]) > MAX_LINE_BYTES:  # only the first line of a batch can span reads
            reason = f"the line is longer than {MAX_LINE_BYTES >> 20} MiB; only its start is kept here"
            messages.unreadable[0], texts[0] = RecordError(reason), texts[0][:_KEPT_OF_A_LONG_LINE]
        return messages

    def _decode_one(self, text: bytes) -> Any:
        try:
            try:
                return self._thorough.decode(text)
            except msgspec.ValidationError:
                message = self._untyped.decode(text)
        except UNDECODABLE as error:
            raise not_json(error) from None
        if not isinstance(message, dict):
            raise RecordError("the line is not a JSON object")
        if message.pop("Fields", None) not in (None, []):
            raise RecordError("expected an object", "Fields")
        return msgspec.convert(message, self._thorough.type)


def _keeping_every_digit(text: str) -> float | Decimal:
    nearest, exact = float(text), Decimal(text)
    return nearest if Decimal(repr(nearest)) == exact else exact


def _describe(lines: Lines, index: int) -> dict[str, Any]:
    text = lines.texts[index].rstrip(b"\r\n").decode(errors="backslashreplace")
    return {"source": lines.source, "line": lines.numbers[index], "message": text}
