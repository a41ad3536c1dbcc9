"""The tree of the keys seen so far, which turns each key in the text into a small number."""

from typing import NamedTuple

import numpy as np

from cx_pipeline.flatten.kernels.blocks import are_equal, byte, kernel, word
from cx_pipeline.flatten.kernels.interface import KINDS, Bytes, Ints, Records
from cx_pipeline.flatten.kernels.scalars import INVALID, QUOTE, copy_string, skip_space

ROOT = NO_NODE = 0
COLON = ord(":")

_ODD_NUMBER = np.uint64(0x9E3779B97F4A7C15)


class Tree(NamedTuple):
    nodes: Records
    keys: Bytes
    table: Ints
    """A hash table of the nodes. Its length is a power of two, and more than theirs."""
    fields: Ints
    """For each node and kind, one more than the field's number, or 0."""
    repeats: Ints
    """Where the members begin that a later one with the same key replaces, in the present document."""
    totals: Records
    seed: int
    """Random, so that nobody can send keys that collide in the table."""


@kernel
def read_key(text: Bytes, at: int, tree: Tree, parent: int, previous: int) -> tuple[int, int]:
    """Returns where the member's value starts, and its node. `previous` is the member before it, or NO_NODE."""
    if byte(text, at) != QUOTE:
        return INVALID, NO_NODE
    node = tree.nodes[np.uint64(previous)].next_sibling if previous else tree.nodes[np.uint64(parent)].first_child
    expected = tree.nodes[np.uint64(node)]
    end = at + 1 + expected.key_length
    if node == NO_NODE or not are_equal(text, at + 1, tree.keys, expected.key_start, expected.key_length):
        end, node = _look_up(text, at + 1, tree, parent)
        if end == INVALID:
            return INVALID, NO_NODE
        if previous:
            tree.nodes[previous].next_sibling = node
        else:
            tree.nodes[parent].first_child = node
    _note_repeat(tree, parent, node, at)
    end = skip_space(text, end)
    return skip_space(text, end + 1) if byte(text, end) == COLON else INVALID, node


@kernel
def field_number(tree: Tree, node: int, kind: int) -> int:
    index = np.uint64(node * KINDS + kind)
    if tree.fields[index] == 0:
        tree.totals[0].fields += 1
        tree.fields[index] = tree.totals[0].fields
    return tree.fields[index] - 1  # type: ignore[no-any-return]


@kernel
def is_full(tree: Tree) -> bool:
    return tree.totals[0].nodes == len(tree.nodes)  # type: ignore[no-any-return]


@kernel
def _note_repeat(tree: Tree, parent: int, node: int, at: int) -> None:
    member, totals = tree.nodes[np.uint64(node)], tree.totals[0]
    if tree.nodes[np.uint64(parent)].object_at < member.key_at < at:
        tree.repeats[totals.repeats] = member.key_at
        totals.repeats += 1
    member.key_at = at


@kernel
def _look_up(text: Bytes, at: int, tree: Tree, parent: int) -> tuple[int, int]:
    """The key is copied behind the known ones, where it stays if it is new. That also gives it one spelling."""
    totals = tree.totals[0]
    start: int = np.int64(totals.key_bytes)  # type: ignore[assignment]
    at, end = copy_string(text, at, tree.keys, start, True)
    if at == INVALID or is_full(tree):
        return INVALID, NO_NODE
    slot = _hash(tree.keys, start, end, tree.seed + parent) & (len(tree.table) - 1)
    while tree.table[slot] != NO_NODE:
        known = tree.nodes[tree.table[slot]]
        if known.parent == parent and are_equal(tree.keys, known.key_start, tree.keys, start, end - start):
            return at, tree.table[slot]
        slot = (slot + 1) & (len(tree.table) - 1)
    tree.table[slot] = totals.nodes
    new = tree.nodes[totals.nodes]
    new.parent, new.key_start, new.key_length = parent, start, end - start
    totals.nodes, totals.key_bytes = totals.nodes + 1, end
    return at, tree.table[slot]


@kernel
def _hash(keys: Bytes, start: int, end: int, seed: int) -> int:
    state = np.uint64(seed)
    for at in range(start, end, 8):
        state = mix(mix(state) ^ (word(keys, at) << np.uint64(8 * max(0, at + 8 - end))))
    return np.int64(mix(state) >> np.uint64(1))  # type: ignore[return-value]


@kernel
def mix(state: np.uint64) -> np.uint64:
    state *= _ODD_NUMBER
    return state ^ (state >> np.uint64(32))
