"""Puts the words of texts into a Bloom filter.

A word is a run of ASCII letters and digits, with any dots between two digits. Only its last eight characters count, in
lower case, so they fit in one number, and what an escape or a colour code has glued to its front mostly falls away.
"""

import numpy as np

from cx_pipeline.flatten.kernels.blocks import byte, kernel
from cx_pipeline.flatten.kernels.interface import Bytes, Ints, Words

_IN_WORD = np.array([ord(chr(n).lower()) if n < 128 and chr(n).isalnum() else 0 for n in range(256)], np.uint8)
_DOT, _PERCENT, _BACKSLASH, _BRACKET, _SEMICOLON, _ZERO, _NINE, _M = b".%\\[;09m"
_MIX, _MIX_AGAIN = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_BITS_A_WORD = 5


@kernel
def add(offsets: Ints, text: Bytes, salt: int, blocks: Words) -> int:
    for number in range(len(offsets) - 1):
        first = at = int(offsets[number])
        end = int(offsets[number + 1])
        while at < end:
            if not _IN_WORD[byte(text, at)]:
                at += 1
                continue
            start = at
            at, key = _read_word(text, at, end)
            _set_bits(key, salt, blocks)
            if start > first and _may_be_glued(text, start, at):
                for length in range(1, min(8, at - start)):
                    _set_bits(key & ((np.uint64(1) << np.uint64(8 * length)) - np.uint64(1)), salt, blocks)
    return 0


@kernel
def _read_word(text: Bytes, at: int, end: int) -> tuple[int, np.uint64]:
    key = np.uint64(0)
    while at < end:
        character = _IN_WORD[byte(text, at)]
        if not character:
            if not (byte(text, at) == _DOT and at + 1 < end and _is_digit(text, at - 1) and _is_digit(text, at + 1)):
                break
            character = np.uint8(_DOT)
        key = key << np.uint64(8) | np.uint64(character)
        at += 1
    return at, key


@kernel
def _is_digit(text: Bytes, at: int) -> bool:
    return _ZERO <= byte(text, at) <= _NINE


@kernel
def _may_be_glued(text: Bytes, start: int, end: int) -> bool:
    """As `to` is in `%20to`, `\\nto` and `[31mto`. Then each ending of the word is a word too."""
    before = byte(text, start - 1)
    if before not in (_BRACKET, _SEMICOLON):
        return before in (_PERCENT, _BACKSLASH)
    while start < end - 1 and _is_digit(text, start):
        start += 1
    return byte(text, start) == _M


@kernel
def _set_bits(key: np.uint64, salt: int, blocks: Words) -> None:
    """All in one block. Its place scales with the filter's length, so joining neighbours halves a filter."""
    mixed = (key ^ np.uint64(salt)) * _MIX
    mixed = (mixed ^ mixed >> np.uint64(32)) * _MIX_AGAIN
    place = (mixed >> np.uint64(32)) * np.uint64(len(blocks)) >> np.uint64(32)
    mixed ^= mixed >> np.uint64(32)
    bits = np.uint64(0)
    for number in range(_BITS_A_WORD):
        bits |= np.uint64(1) << (mixed >> np.uint64(6 * number) & np.uint64(63))
    blocks[place] |= bits
