"""Checks and copies one string, number, boolean or null.

Each function takes a position in `text` and one in `out`, and returns both moved on. The first is INVALID when the text
is not strict JSON. A document ends in a NUL byte, which is valid nowhere, so no loop needs to look out for the end.
"""

import numpy as np

from cx_pipeline.flatten.kernels.blocks import BLOCK, byte, copy_block, copy_bytes, kernel, word
from cx_pipeline.flatten.kernels.interface import (
    BOOLEAN,
    DOUBLE,
    JSON,
    LARGE_LONG,
    LONG,
    MAX_DIGITS,
    NULL,
    STRING,
    Bytes,
)

INVALID = -1

QUOTE, BACKSLASH, SPACE = b'"\\ '
_TAB, _NEWLINE, _RETURN, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _A, _E, _F, _U = b"\t\n\r+-.09aefu"
LOWER_CASE = 0x20
_TRUE, _FALSE, _NULL = (np.uint64(int.from_bytes(name, "little")) for name in (b"true", b"false", b"null"))
_FOUR_BYTES, _FIVE_BYTES = np.uint64(2**32 - 1), np.uint64(2**40 - 1)

_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_ESCAPE_LETTERS = np.frombuffer(b'"\\bfnrt/', np.uint8)
_ESCAPED = np.frombuffer(b'"\\\b\f\n\r\t/', np.uint8)

_EXACT_IN_DOUBLE, _LARGEST_LONG, _SMALLEST_LONG, _PAST_DOUBLES = (
    np.frombuffer(str(number).encode(), np.uint8) for number in (2**53, 2**63 - 1, 2**63, 2**1024 - 2**970 - 1)
)


@kernel
def skip_space(text: Bytes, at: int) -> int:
    while True:
        character = byte(text, at)
        if character > SPACE or character not in (SPACE, _NEWLINE, _RETURN, _TAB):
            return at
        at += 1


@kernel
def copy_scalar(text: Bytes, at: int, out: Bytes, to: int, as_json: bool) -> tuple[int, int, int]:
    """Also returns the kind. A string loses its quotes and escapes, unless it is wanted `as_json`."""
    first = byte(text, at)
    if first == QUOTE:
        out[to] = QUOTE
        at, to = copy_string(text, at + 1, out, to + as_json, as_json)
        return at, to, STRING
    if first <= _NINE:
        end, kind = _read_number(text, at)
        if end == at + 2 and first == _MINUS and byte(text, at + 1) == _ZERO:  # integers have no negative zero
            at += 1
    else:
        end, kind = _read_literal(text, at)
    return end, copy_bytes(text, at, end, out, to), kind


@kernel
def copy_string(text: Bytes, at: int, out: Bytes, to: int, as_json: bool) -> tuple[int, int]:
    """From behind the opening quote. `as_json` keeps the closing one, and only the escapes that JSON demands."""
    while True:
        plain = copy_block(text, at, out, to)
        at, to = at + plain, to + plain
        if plain == BLOCK:
            continue
        if byte(text, at) == QUOTE:
            return at + 1, to + as_json
        at, code_point = _read_escape(text, at)
        if at == INVALID:
            return INVALID, to
        if as_json and (code_point < SPACE or code_point in (QUOTE, BACKSLASH)):
            to = _write_escape(code_point, out, to)
        else:
            to = _write_utf8(code_point, out, to)


@kernel
def _read_escape(text: Bytes, at: int) -> tuple[int, int]:
    """Returns the position behind it, and the code point."""
    if byte(text, at) != BACKSLASH:
        return INVALID, 0
    for index in range(len(_ESCAPED)):
        if byte(text, at + 1) == _ESCAPE_LETTERS[index]:
            return at + 2, byte(_ESCAPED, index)
    high = _read_code_unit(text, at)
    if high != INVALID and not 0xD800 <= high < 0xE000:
        return at + 6, high
    if 0xD800 <= high < 0xDC00:
        low = _read_code_unit(text, at + 6)
        if 0xDC00 <= low < 0xE000:
            return at + 12, 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00)
    return INVALID, 0


@kernel
def _read_code_unit(text: Bytes, at: int) -> int:
    if byte(text, at) != BACKSLASH or byte(text, at + 1) != _U:
        return INVALID
    unit = 0
    for position in range(at + 2, at + 6):
        digit = byte(text, position)
        if _is_digit(digit):
            unit = unit * 16 + digit - _ZERO
        elif _A <= digit | LOWER_CASE <= _F:
            unit = unit * 16 + (digit | LOWER_CASE) - _A + 10
        else:
            return INVALID
    return unit


@kernel
def _write_escape(code_point: int, out: Bytes, to: int) -> int:
    out[to] = BACKSLASH
    for index in range(len(_ESCAPED)):
        if code_point == _ESCAPED[index]:
            out[to + 1] = _ESCAPE_LETTERS[index]
            return to + 2
    out[to + 1] = _U
    for index in range(4):
        out[to + 5 - index] = _HEX_DIGITS[(code_point >> 4 * index) & 15]
    return to + 6


@kernel
def _write_utf8(code_point: int, out: Bytes, to: int) -> int:
    if code_point < 0x80:
        out[to] = code_point
        return to + 1
    length = 2 if code_point < 0x800 else 3 if code_point < 0x10000 else 4
    for index in range(length - 1, 0, -1):
        out[to + index] = 0x80 | (code_point & 0x3F)
        code_point >>= 6
    out[to] = ((0xFF00 >> length) & 0xFF) | code_point  # it starts with as many ones as there are bytes
    return to + length


@kernel
def _read_literal(text: Bytes, at: int) -> tuple[int, int]:
    """Returns its end and its kind."""
    letters = word(text, at)
    if letters & _FOUR_BYTES == _TRUE:
        return at + 4, BOOLEAN
    if letters & _FIVE_BYTES == _FALSE:
        return at + 5, BOOLEAN
    return at + 4 if letters & _FOUR_BYTES == _NULL else INVALID, NULL


@kernel
def _read_number(text: Bytes, at: int) -> tuple[int, int]:
    """Returns its end and its kind. Polars turns the text into a number later."""
    start = at + (byte(text, at) == _MINUS)
    end = whole_end = _skip_digits(text, start)
    if end == INVALID or (byte(text, start) == _ZERO and end > start + 1):
        return INVALID, NULL
    if byte(text, end) == _POINT:
        end = _skip_digits(text, end + 1)
    digits_end, exponent = end, 0
    if end != INVALID and byte(text, end) | LOWER_CASE == _E:
        end, exponent = _read_exponent(text, end + 1)
    if end == whole_end:
        return end if end - at <= MAX_DIGITS else INVALID, _integer_kind(text, start, end, start > at)
    if end != INVALID and _is_above(text, start, digits_end, whole_end - start + exponent, _PAST_DOUBLES):
        return INVALID, NULL
    return end, DOUBLE


@kernel
def _read_exponent(text: Bytes, at: int) -> tuple[int, int]:
    sign = byte(text, at)
    start = at + (sign in (_PLUS, _MINUS))
    end, exponent = _skip_digits(text, start), 0
    for position in range(start, end):
        exponent = min(exponent * 10 + byte(text, position) - _ZERO, 2**40)
    return end, -exponent if sign == _MINUS else exponent


@kernel
def _integer_kind(text: Bytes, start: int, end: int, is_negative: bool) -> int:
    if not _is_above(text, start, end, end - start, _EXACT_IN_DOUBLE):
        return LONG
    limit = _SMALLEST_LONG if is_negative else _LARGEST_LONG
    return JSON if _is_above(text, start, end, end - start, limit) else LARGE_LONG


@kernel
def _is_above(text: Bytes, start: int, end: int, whole_digits: int, limit: Bytes) -> bool:
    """Whether the number's whole part is above `limit`. Its point belongs behind `whole_digits` of its digits."""
    if whole_digits < len(limit):
        return False
    while start < end and byte(text, start) in (_ZERO, _POINT):
        whole_digits -= byte(text, start) == _ZERO
        start += 1
    if start == end or whole_digits != len(limit):
        return start < end and whole_digits > len(limit)
    compared = 0
    for position in range(start, end):
        digit = byte(text, position)
        if digit != _POINT and compared < len(limit):
            if digit != byte(limit, compared):
                return digit > byte(limit, compared)
            compared += 1
    return False


@kernel
def _skip_digits(text: Bytes, start: int) -> int:
    """There must be one at least."""
    end = start
    while _is_digit(byte(text, end)):
        end += 1
    return end if end > start else INVALID


@kernel
def _is_digit(character: int) -> bool:
    return _ZERO <= character <= _NINE
