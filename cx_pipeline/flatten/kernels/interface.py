"""What the kernels and their callers agree on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int32]
Words = NDArray[np.uint64]
Records = NDArray[Any]

PADDING = 64
"""Text is read and written a block at a time, so every array of bytes has this many more than it holds."""

MAX_DEPTH = 64
MAX_DIGITS = 4300

STRING, LONG, LARGE_LONG, DOUBLE, BOOLEAN, JSON, STRINGS, LONGS, DOUBLES, BOOLEANS, EMPTY_LIST, NULL = range(12)
KINDS = NULL
"""How many kinds a stored value can have. A null is not stored."""

NODE = np.dtype(
    [
        ("parent", np.int32),
        ("key_start", np.int32),
        ("key_length", np.int32),  # of the key as JSON writes it, with its closing quote
        ("first_child", np.int32),  # these two are as they were last time, which predicts the next key
        ("next_sibling", np.int32),
        ("object_at", np.int32),  # where in the text its latest object began
        ("key_at", np.int32),  # and where its key last stood
    ]
)
"""One key at one place in the documents. Node 0 is the root."""

TOTALS = np.dtype(
    [(name, np.int32) for name in ("nodes", "key_bytes", "fields", "repeats", "values", "refuses_repeats")]
)

RECENT_VALUES = 1 << 15

USAGE = np.dtype(
    [("group", np.int32), ("field", np.int32), ("first_row", np.int32), ("values", np.int32), ("bytes", np.int64)]
)

TREE_IS_FULL = -1
NO_COLUMN, IGNORED = -1, -2

_U8, _I32, _U64 = map(np.dtype, (np.uint8, np.int32, np.uint64))
_CELLS = _I32, _I32, _I32, _I32, _U8
SIGNATURES: dict[str, tuple[np.dtype[Any] | type[int], ...]] = {
    "documents.shred": (_U8, _I32, _I32, NODE, _U8, _I32, _I32, _I32, TOTALS, int, _I32, *_CELLS),
    "arrays.split": (_I32, _U8, _I32, _I32, _U8),
    "arrays.as_objects": (_I32, _U8, _I32, _U8),
    "columns.count": (_I32, *_CELLS, _I32, _I32, USAGE),
    "columns.take": (_I32, *_CELLS, _I32, *_CELLS),
    "columns.scatter": (_I32, *_CELLS, _I32, int, _I32, int, _U64, _U8, _I32),
    "words.add": (_I32, _U8, int, _U64),
}
"""The kernels that can be called, each with the element type of its arrays. Each returns an integer."""
