"""Keeps a value only once if it came a short while ago, as most do in logs."""

from typing import NamedTuple

import numpy as np

from cx_pipeline.flatten.kernels.blocks import are_equal, first_bytes, kernel, word
from cx_pipeline.flatten.kernels.interface import RECENT_VALUES, Bytes, Ints, Records
from cx_pipeline.flatten.kernels.keys import mix


class Output(NamedTuple):
    cells: Ints
    fields: Ints
    offsets: Ints
    """Value n's text is `texts[offsets[n] : offsets[n + 1]]`, as in an Arrow array."""
    texts: Bytes
    recent: Ints
    """By a rough hash, the latest value that had it. A collision only keeps a value twice."""
    totals: Records


@kernel
def text_end(out: Output) -> int:
    """Where the next value's text goes."""
    return np.int64(out.offsets[np.uint64(out.totals[0].values)])  # type: ignore[return-value]


@kernel
def add_cell(out: Output, cells: int, field: int, end: int) -> int:
    """For the text from `text_end` to `end`. Returns the new number of cells."""
    totals, start = out.totals[0], text_end(out)
    slot = _rough_hash(out.texts, start, end, field) & np.uint64(RECENT_VALUES - 1)
    value = out.recent[slot]
    if value >= totals.values or not _is_same(out, np.uint64(value), field, start, end):
        value = out.recent[slot] = totals.values
        out.fields[np.uint64(value)], out.offsets[np.uint64(value + 1)], totals.values = field, end, value + 1
    out.cells[np.uint64(cells)] = value
    return cells + 1


@kernel
def _is_same(out: Output, value: np.uint64, field: int, start: int, end: int) -> bool:
    its_start, its_end = out.offsets[value], out.offsets[value + np.uint64(1)]
    is_alike = (out.fields[value] == field) & (its_end - its_start == end - start)
    return is_alike and are_equal(out.texts, its_start, out.texts, start, end - start)


@kernel
def _rough_hash(texts: Bytes, start: int, end: int, field: int) -> np.uint64:
    """Of the first, the middle and the last eight bytes."""
    length, last = end - start, max(start, end - 8)
    state = mix(np.uint64(field << 20 | length) ^ first_bytes(word(texts, start), length))
    return mix(
        mix(state ^ first_bytes(word(texts, (start + last) >> 1), length)) ^ first_bytes(word(texts, last), length)
    )
