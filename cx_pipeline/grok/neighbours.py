"""Drops the look-around that its neighbours prove redundant, such as "no digit follows" before a literal space."""

from dataclasses import replace
from functools import reduce
from itertools import accumulate
from operator import or_

from cx_pipeline.grok.charsets import ANYTHING, NEWLINE, NOTHING, CharSet
from cx_pipeline.grok.tree import (
    EMPTY,
    Anchor,
    Atomic,
    Backreference,
    CaptureGroup,
    Chars,
    Choice,
    Look,
    Node,
    Repeat,
    Sequence,
    can_be_empty,
)


def without_redundant_looks(node: Node, before: CharSet = ANYTHING, after: CharSet = ANYTHING) -> Node:
    """`before` and `after` hold every character that can stand next to the node in a match."""
    match node:
        case Look(body, behind, negative=True) if not can_be_empty(body):
            forbidden = _edge(body, ANYTHING, last=behind)
            return node if forbidden & (before if behind else after) else EMPTY
        case Sequence(items):
            befores = accumulate(items, lambda beyond, item: _edge(item, beyond, last=True), initial=before)
            afters = list(accumulate(items[::-1], lambda beyond, item: _edge(item, beyond, last=False), initial=after))
            return Sequence(tuple(map(without_redundant_looks, items, befores, afters[-2::-1])))
        case Choice(items):
            return Choice(tuple(without_redundant_looks(item, before, after) for item in items))
        case Repeat(body) if node.loops:
            before, after = before | _edge(body, before, last=True), after | _edge(body, after, last=False)
            return replace(node, body=without_redundant_looks(body, before, after))
        case Repeat(body) | CaptureGroup(body):
            return replace(node, body=without_redundant_looks(body, before, after))
        case Atomic(body):  # it commits to its first match without seeing what follows
            return Atomic(without_redundant_looks(body, before, ANYTHING))
    return node


def _edge(node: Node, beyond: CharSet, *, last: bool) -> CharSet:
    """The characters that can come first (or last) in the node. If it can be empty, `beyond` is included."""
    match node:
        case Chars(members):
            return members
        case Sequence(items):
            return reduce(lambda seen, item: _edge(item, seen, last=last), items if last else items[::-1], beyond)
        case Choice(items):
            return reduce(or_, (_edge(item, beyond, last=last) for item in items))
        case Repeat(body, least):
            return _edge(body, beyond, last=last) | (NOTHING if least else beyond)
        case CaptureGroup(body) | Atomic(body):
            return _edge(body, beyond, last=last)
        case Backreference():
            return ANYTHING
    if node is (Anchor.START if last else Anchor.END):
        return NOTHING
    return beyond & NEWLINE if node is (Anchor.LINE_START if last else Anchor.LINE_END) else beyond
