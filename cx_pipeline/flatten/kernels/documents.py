"""One pass over JSON documents that leaves a cell for each of their values. The arrays are those of `cells.Cells`."""

import numpy as np

from cx_pipeline.flatten.kernels.arrays import CLOSE_BRACE, CLOSE_BRACKET, COMMA, OPEN_BRACE, OPEN_BRACKET
from cx_pipeline.flatten.kernels.blocks import byte, copy_bytes, kernel, prefetch
from cx_pipeline.flatten.kernels.interface import (
    BOOLEAN,
    BOOLEANS,
    DOUBLE,
    DOUBLES,
    EMPTY_LIST,
    JSON,
    LARGE_LONG,
    LONG,
    LONGS,
    MAX_DEPTH,
    NULL,
    STRING,
    STRINGS,
    TREE_IS_FULL,
    Bytes,
    Ints,
    Records,
)
from cx_pipeline.flatten.kernels.keys import COLON, NO_NODE, ROOT, Tree, field_number, is_full, read_key
from cx_pipeline.flatten.kernels.scalars import BACKSLASH, INVALID, QUOTE, SPACE, copy_scalar, skip_space
from cx_pipeline.flatten.kernels.values import Output, add_cell, text_end

_DOCUMENTS_AHEAD, _CACHE_LINE = 4, 64


@kernel
def shred(
    text: Bytes,
    text_offsets: Ints,
    order: Ints,
    nodes: Records,
    keys: Bytes,
    table: Ints,
    field_numbers: Ints,
    repeats: Ints,
    totals: Records,
    seed: int,
    recent: Ints,
    starts: Ints,
    cells: Ints,
    fields: Ints,
    offsets: Ints,
    texts: Bytes,
) -> int:
    """Takes the texts in `order`, and fills `starts` with each one's first cell. Returns the number of cells."""
    tree = Tree(nodes, keys, table, field_numbers, repeats, totals, seed)
    out = Output(cells, fields, offsets, texts, recent, totals)
    count = starts[0] = offsets[0] = 0
    for document in range(len(order)):
        start, end = np.int64(text_offsets[order[document]]), np.int64(text_offsets[order[document] + 1])
        coming = order[min(document + _DOCUMENTS_AHEAD, len(order) - 1)]
        for at in range(text_offsets[coming], text_offsets[coming + 1], _CACHE_LINE):
            prefetch(text, at)
        following, text[end] = text[end], 0
        count = starts[document + 1] = _shred_document(text, start, end, tree, out, count)  # type: ignore[arg-type]
        text[end] = following
        if is_full(tree):
            return TREE_IS_FULL
    return count


@kernel
def _shred_document(text: Bytes, start: int, end: int, tree: Tree, out: Output, first_cell: int) -> int:
    """A text that is no strict JSON object is one string, at the root. Of a repeated key, the last wins,
    unless repeats are refused.
    """
    totals = tree.totals[0]
    first_value = totals.values
    while True:
        totals.repeats, totals.values = 0, first_value
        at, cells = _shred_object(text, skip_space(text, start), tree, out, first_cell)
        if at == INVALID or skip_space(text, at) != end or (totals.repeats and totals.refuses_repeats):
            totals.values = first_value
            to = copy_bytes(text, start, end, out.texts, text_end(out))
            return add_cell(out, first_cell, field_number(tree, ROOT, STRING), to)
        if totals.repeats == 0:
            return cells
        for index in range(totals.repeats):
            _blank_member(text, tree.repeats[index])


@kernel
def _shred_object(text: Bytes, at: int, tree: Tree, out: Output, cells: int) -> tuple[int, int]:
    """Returns the position behind the object, and the number of cells."""
    if byte(text, at) != OPEN_BRACE:
        return INVALID, cells
    tree.nodes[ROOT].object_at = at
    at, parent, previous, depth = at + 1, ROOT, NO_NODE, 1
    while depth > 0:
        at = skip_space(text, at)
        if byte(text, at) == CLOSE_BRACE:
            at, parent, previous, depth = at + 1, tree.nodes[np.uint64(parent)].parent, parent, depth - 1
            continue
        if previous != NO_NODE:
            if byte(text, at) != COMMA:
                return INVALID, cells
            at = skip_space(text, at + 1)
        at, previous = read_key(text, at, tree, parent, previous)
        if at != INVALID and byte(text, at) == OPEN_BRACE:
            tree.nodes[np.uint64(previous)].object_at = at
            at, parent, previous, depth = at + 1, previous, NO_NODE, depth + 1
        elif at != INVALID:
            at, cells = _shred_value(text, at, tree, previous, depth, out, cells)
        if at == INVALID or depth > MAX_DEPTH:
            return INVALID, cells
    return at, cells


@kernel
def _shred_value(text: Bytes, at: int, tree: Tree, node: int, depth: int, out: Output, cells: int) -> tuple[int, int]:
    """Any value but an object."""
    to = text_end(out)
    if byte(text, at) == OPEN_BRACKET:
        at, to, kind = _copy_array(text, at, tree, node, MAX_DEPTH - depth, out.texts, to)
    else:
        at, to, kind = copy_scalar(text, at, out.texts, to, False)
    if at == INVALID or kind == NULL:
        return at, cells
    return at, add_cell(out, cells, field_number(tree, node, kind), to)


@kernel
def _copy_array(text: Bytes, at: int, tree: Tree, parent: int, room: int, out: Bytes, to: int) -> tuple[int, int, int]:
    """Like `copy_scalar`, for an array of at most `room` levels. It is written as JSON with no spaces."""
    out[to] = OPEN_BRACKET
    at, to, previous, is_first, depth = at + 1, to + 1, NO_NODE, True, 1
    objects = 0  # a bit for each open level, the innermost lowest: 1 for an object and 0 for an array
    kinds = 0  # a bit for each kind of value met
    while at != INVALID and 0 < depth <= room:
        at = skip_space(text, at)
        if byte(text, at) == (CLOSE_BRACE if objects & 1 else CLOSE_BRACKET):
            out[np.uint64(to)] = byte(text, at)
            at, to, is_first, depth, objects = at + 1, to + 1, False, depth - 1, objects >> 1
            if objects & 1:
                parent, previous = tree.nodes[np.uint64(parent)].parent, parent
            continue
        if not is_first:
            if byte(text, at) != COMMA:
                break
            out[np.uint64(to)] = COMMA
            at, to = skip_space(text, at + 1), to + 1
        node = parent
        if objects & 1:
            at, node = read_key(text, at, tree, parent, previous)
            if at == INVALID:
                break
            to, previous = _write_key(tree, node, out, to), node
        first = byte(text, at)
        is_first = first in (OPEN_BRACE, OPEN_BRACKET)
        if is_first:
            out[np.uint64(to)], tree.nodes[np.uint64(node)].object_at = first, at
            at, to, parent, previous, kind = at + 1, to + 1, node, NO_NODE, JSON
            depth, objects = depth + 1, objects << 1 | (first == OPEN_BRACE)
        else:
            at, to, kind = copy_scalar(text, at, out, to, True)
        kinds |= 1 << kind
    return at if depth == 0 else INVALID, to, _array_kind(kinds)


@kernel
def _write_key(tree: Tree, node: int, out: Bytes, to: int) -> int:
    member = tree.nodes[np.uint64(node)]
    out[np.uint64(to)] = QUOTE
    to = copy_bytes(tree.keys, member.key_start, member.key_start + member.key_length, out, to + 1)
    out[np.uint64(to)] = COLON
    return to + 1


@kernel
def _array_kind(kinds: int) -> int:
    if kinds == 0:
        return EMPTY_LIST
    if kinds == 1 << STRING:
        return STRINGS
    if kinds == 1 << BOOLEAN:
        return BOOLEANS
    if kinds & ~(1 << LONG | 1 << LARGE_LONG) == 0:
        return LONGS
    return DOUBLES if kinds & ~(1 << LONG | 1 << DOUBLE) == 0 else JSON


@kernel
def _blank_member(text: Bytes, at: int) -> None:
    """Overwrites a member of a valid document with spaces, from its key to the comma behind it."""
    depth, in_string, is_escaped = 0, False, False
    while True:
        character, text[at] = byte(text, at), SPACE
        at += 1
        if in_string:
            in_string, is_escaped = is_escaped or character != QUOTE, not is_escaped and character == BACKSLASH
        elif character == COMMA and depth == 0:
            return
        else:
            in_string = character == QUOTE
            depth += (character in (OPEN_BRACE, OPEN_BRACKET)) - (character in (CLOSE_BRACE, CLOSE_BRACKET))
