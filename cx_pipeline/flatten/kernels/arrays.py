"""Takes apart arrays that the decoder has written, and so are valid JSON with no spaces.

Any other text gives some result and no fault: every step stops at the text's end.
"""

import numpy as np

from cx_pipeline.flatten.kernels.blocks import BLOCK, byte, copy_block, copy_bytes, kernel
from cx_pipeline.flatten.kernels.interface import Bytes, Ints
from cx_pipeline.flatten.kernels.keys import COLON
from cx_pipeline.flatten.kernels.scalars import BACKSLASH, INVALID, LOWER_CASE, QUOTE

OPEN_BRACE, CLOSE_BRACE, OPEN_BRACKET, CLOSE_BRACKET, COMMA = b"{}[],"

_KEY, _NAME, _VALUE, _STRING, _BYTES, _BOOLEAN, _WHOLE, _DOUBLE, _ARRAY, _NULL = (
    np.frombuffer(text.encode(), np.uint8)
    for text in (
        *('"key":', '"name":', '"value":'),
        *(f'{{"{kind}Value":' for kind in ("string", "bytes", "bool", "int", "double")),
        '{"arrayValue":{"values":[',
        "null",
    )
)
_MINUS, _ZERO, _NINE = b"-09"
_MOST_DIGITS = 20


@kernel
def split(offsets: Ints, texts: Bytes, counts: Ints, new_offsets: Ints, out: Bytes) -> int:
    """Copies each array's elements as texts of their own, notes how many each has, and returns their number."""
    elements = to = new_offsets[0] = 0
    for array in range(len(counts)):
        at, end, before = offsets[array] + 1, offsets[array + 1] - 1, elements
        while at < end and byte(texts, offsets[array]) == OPEN_BRACKET:
            stop = _value_end(texts, at, end, out, to)
            to = new_offsets[elements + 1] = copy_bytes(texts, at, stop, out, to)
            at, elements = stop + 1, elements + 1
        counts[array] = elements - before
    return elements


@kernel
def as_objects(offsets: Ints, texts: Bytes, new_offsets: Ints, out: Bytes) -> int:
    """Writes each list of `{key, value}` as an object, which is never longer, and any other text as an empty one."""
    to = new_offsets[0] = 0
    for array in range(len(offsets) - 1):
        at, end, start = offsets[array] + 1, offsets[array + 1] - 1, to
        while at < end and to != INVALID:
            out[to] = OPEN_BRACE if to == start else COMMA
            at, to = _write_member(texts, at, end, out, to + 1)
        if to in (INVALID, start):
            to = start
        else:
            out[to], to = CLOSE_BRACE, to + 1
        new_offsets[array + 1] = to
    return to


@kernel
def _write_member(text: Bytes, at: int, end: int, out: Bytes, to: int) -> tuple[int, int]:
    """From one item, which has a key, perhaps a value, and nothing else. Returns where the next item starts."""
    key = key_end = value = value_end = 0
    if byte(text, at) != OPEN_BRACE:
        return end, INVALID
    while at < end and byte(text, at) != CLOSE_BRACE:
        name = max(_length_if_at(text, at + 1, _KEY), _length_if_at(text, at + 1, _NAME))
        if name and not key:
            key = at + 1 + name
            at = key_end = _value_end(text, key, end, out, to)
        elif _length_if_at(text, at + 1, _VALUE) and not value:
            value = at + 1 + len(_VALUE)
            at = value_end = _value_end(text, value, end, out, to)
        else:
            return end, INVALID
    if not key or byte(text, key) != QUOTE or at >= end:
        return end, INVALID
    to = copy_bytes(text, key, key_end, out, to)
    out[to] = COLON
    if not value:
        for index in range(len(_NULL)):
            out[to + 1 + index] = _NULL[index]
        return at + 2, to + 1 + len(_NULL)
    return at + 2, _write_value(text, value, value_end, out, to + 1)


@kernel
def _write_value(text: Bytes, at: int, end: int, out: Bytes, to: int) -> int:
    """OpenTelemetry wraps each value in an object that names its kind, and each item of an array too."""
    first = at + _length_if_at(text, at, _ARRAY)
    if first == at or _value_end(text, first - 1, end, out, to) != end - len("}}"):
        return _write_scalar(text, at, end, out, to)
    out[to], to, at, end = OPEN_BRACKET, to + 1, first, end - len("]}}")
    while at < end:
        stop = _value_end(text, at, end, out, to)
        to = _write_scalar(text, at, stop, out, to)
        out[to], to, at = COMMA, to + (stop < end), stop + 1
    out[to] = CLOSE_BRACKET
    return to + 1


@kernel
def _write_scalar(text: Bytes, at: int, end: int, out: Bytes, to: int) -> int:
    whole = _length_if_at(text, at, _WHOLE)
    wrapper = whole + _length_if_at(text, at, _STRING) + _length_if_at(text, at, _BYTES)
    wrapper += _length_if_at(text, at, _BOOLEAN) + _length_if_at(text, at, _DOUBLE)
    if wrapper and _value_end(text, at + wrapper, end, out, to) == end - 1:
        at, end = at + wrapper, end - 1
        if whole and byte(text, at) == QUOTE and _is_whole_number(text, at + 1, end - 1):  # 64 bits come as text
            at, end = at + 1, end - 1
    return copy_bytes(text, at, end, out, to)


@kernel
def _is_whole_number(text: Bytes, at: int, end: int) -> bool:
    start = at + (byte(text, at) == _MINUS)
    for position in range(start, end):
        if not _ZERO <= byte(text, position) <= _NINE:
            return False
    return 0 < end - start <= _MOST_DIGITS and (byte(text, start) != _ZERO or end == at + 1)


@kernel
def _length_if_at(text: Bytes, at: int, wanted: Bytes) -> int:
    """The first letter of a key may be a capital, as in the tags of AWS."""
    for index in range(len(wanted)):
        if byte(text, at + index) | (LOWER_CASE if index == 1 else 0) != byte(wanted, index):
            return 0
    return len(wanted)


@kernel
def _value_end(text: Bytes, at: int, end: int, out: Bytes, to: int) -> int:
    """A block of `out` at `to` is overwritten."""
    depth = 0
    while at < end:
        character = byte(text, at)
        closes = character in (CLOSE_BRACE, CLOSE_BRACKET)
        if depth == 0 and (closes or character == COMMA):
            return at
        depth += (character in (OPEN_BRACE, OPEN_BRACKET)) - closes
        at = _string_end(text, at + 1, end, out, to) if character == QUOTE else at + 1
    return end


@kernel
def _string_end(text: Bytes, at: int, end: int, out: Bytes, to: int) -> int:
    while at < end:
        plain = copy_block(text, at, out, to)
        at += plain
        if plain < BLOCK:
            if byte(text, at) == QUOTE:
                return at + 1
            at += 1 + (byte(text, at) == BACKSLASH)
    return end
