"""JSON text to cells, exactly."""

import secrets
from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from cx_pipeline.fields.kinds import EMPTY_LIST, LARGE_LONG
from cx_pipeline.fields.paths import PLAIN_KEY
from cx_pipeline.flatten.cells import (
    Cells,
    as_arrow,
    buffers_of,
    kept,
    kept_texts,
    kept_values,
    room_for_values,
    scratch,
    up_to,
)
from cx_pipeline.flatten.kernels import interface
from cx_pipeline.flatten.kernels.interface import KINDS, NODE, PADDING, RECENT_VALUES, TOTALS, TREE_IS_FULL, Bytes, Ints
from cx_pipeline.flatten.kernels.machine_code import call

_KIND_NAMES = {
    interface.STRING: "string",
    interface.LONG: "long",
    interface.LARGE_LONG: LARGE_LONG,
    interface.DOUBLE: "double",
    interface.BOOLEAN: "boolean",
    interface.JSON: "json",
    interface.STRINGS: "list<string>",
    interface.LONGS: "list<long>",
    interface.DOUBLES: "list<double>",
    interface.BOOLEANS: "list<boolean>",
    interface.EMPTY_LIST: EMPTY_LIST,
}
_FIRST_NODES = 16_384
_SHORTEST_MEMBER = len('"":[')


def decode(
    chunks: Sequence[pa.StringArray], root: str, order: Ints | None = None, *, refuses_repeats: bool = False
) -> Cells:
    """A row for each text, or for each position in `order`, which names none twice.

    A text that is no strict JSON object is the string at the root itself. A null has no cells.
    """
    text_offsets, text = _joined(chunks)
    order = up_to(len(text_offsets) - 1) if order is None else order
    most_cells = len(text) // _SHORTEST_MEMBER + len(order)
    starts, cells = np.empty(len(order) + 1, np.int32), scratch.take("cells", most_cells, np.int32)
    values, tree = room_for_values(most_cells, len(text)), _Tree(_FIRST_NODES, len(text), refuses_repeats)
    out = np.zeros(RECENT_VALUES, np.int32), starts, cells, *values
    while (count := call("documents.shred", text, text_offsets, order, *tree.arguments, *out)) == TREE_IS_FULL:
        tree = _Tree(4 * len(tree.nodes), len(text), refuses_repeats)
    fields, texts = kept_values(tree.totals["values"][0], *values)
    return Cells(tree.field_keys(root), fields, texts, kept(cells[:count]), starts, up_to(len(order)))


def elements(arrays: pa.StringArray) -> tuple[pa.StringArray, Ints]:
    """Each element's JSON, valid until this thread's next call, and how many each array has.

    The arrays must be as the decoder writes them, and `padded`.
    """
    (offsets, text), counts = buffers_of(arrays), np.empty(len(arrays), np.int32)
    size = int(offsets[-1] - offsets[0])
    starts, out = scratch.take("element starts", size + 1, np.int32), scratch.take("elements", size + PADDING, np.uint8)
    count = call("arrays.split", offsets, text, counts, starts, out)
    return pa.Array.from_buffers(pa.string(), count, [None, pa.py_buffer(starts), pa.py_buffer(out)]), counts


def as_objects(arrays: pa.StringArray) -> pa.StringArray:
    """The JSON object that each list of `{key, value}` stands for. Any other array gives an empty text."""
    offsets, text = _joined([arrays])
    _, new_offsets, out = room_for_values(len(arrays), len(text))
    call("arrays.as_objects", offsets, text, new_offsets, out)
    return kept_texts(len(arrays), new_offsets, out)


def _joined(chunks: Sequence[pa.StringArray]) -> tuple[Ints, Bytes]:
    """The offsets and bytes of a padded copy, which the kernel may write to."""
    parts = [buffers_of(chunk.fill_null("{}") if chunk.null_count else chunk) for chunk in chunks if len(chunk)]
    ends = np.cumsum([0, *(offsets[-1] - offsets[0] for offsets, _ in parts)])
    text = scratch.take("text", ends[-1] + PADDING, np.uint8)
    for (offsets, data), start, end in zip(parts, ends, ends[1:], strict=False):
        text[start:end] = data[offsets[0] : offsets[-1]]
    moved = (offsets[1:] + np.int32(start - offsets[0]) for (offsets, _), start in zip(parts, ends, strict=False))
    return np.concatenate([up_to(1), *moved]), text


class _Tree:
    """The arrays of `kernels.keys.Tree`."""

    def __init__(self, nodes: int, text_bytes: int, refuses_repeats: bool) -> None:
        self.nodes, self.keys = np.zeros(nodes, NODE), scratch.take("keys", text_bytes + PADDING, np.uint8)
        self.fields, self.totals = np.zeros(nodes * KINDS, np.int32), np.zeros(1, TOTALS)
        self.totals["nodes"], self.totals["refuses_repeats"] = 1, refuses_repeats
        table, repeats = (
            np.zeros(2 * nodes, np.int32),
            scratch.take("repeats", text_bytes // _SHORTEST_MEMBER, np.int32),
        )
        self.arguments = self.nodes, self.keys, table, self.fields, repeats, self.totals, secrets.randbits(60)

    def field_keys(self, root: str) -> pa.StringArray:
        keys, paths = self.keys[: self.totals["key_bytes"][0]].tobytes(), {0: root}
        nodes = self.nodes[["parent", "key_start", "key_length"]][: self.totals["nodes"][0]].tolist()

        def path_of(node: int) -> str:
            if node not in paths:
                parent, start, length = nodes[node]
                key = keys[start : start + length - 1].decode()  # it has the escapes that `step` would give it
                paths[node] = path_of(parent) + (f".{key}" if PLAIN_KEY.fullmatch(key) else f'["{key}"]')
            return paths[node]

        used = np.flatnonzero(self.fields[: len(nodes) * KINDS])
        in_order = used[np.argsort(self.fields[used])].tolist()
        names = [f"{_KIND_NAMES[index % KINDS]}:{path_of(index // KINDS)}" for index in in_order]
        return as_arrow(pl.Series(names, dtype=pl.String))
