"""Rewrites a pattern for Polars, whose engine has no look-around, atomic groups or back-references.

Leaving those out only adds ways to match, and keeps the order in which ways are preferred. So a line that the relaxed
pattern misses is a true miss, and a match is the true one if it honours what was left out. Each such construct
therefore becomes a check on the match, and a line that fails a check is left to the backtracking engine.
"""

from collections.abc import Set
from dataclasses import replace

import polars as pl

from cx_pipeline.grok.charsets import ANYTHING
from cx_pipeline.grok.neighbours import without_redundant_looks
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
    group_labels,
    render,
    walk,
)

LINE = "line"
_ANY_TEXT = Repeat(Chars(ANYTHING), 0, None, lazy=True)
_Place = tuple[str, ...] | None
"""The groups that together hold the line up to a node. None inside a loop, whose groups keep only the last round."""


class Relaxation:
    def __init__(self, root: Node, captured: Set[str]) -> None:
        self._captured = captured
        self.labels: list[str] = []
        """The groups that the checks read."""
        self.checks: list[pl.Expr] = []
        """Over `LINE` and those groups. False where a match cannot be trusted, null where the check does not apply."""
        root = without_redundant_looks(root)
        if _needs_checks(root):  # Polars reports no positions, so the text before the match is captured too
            root = Sequence((Anchor.START, _ANY_TEXT, root))
        self.root = self._relax(root, ())

    def _relax(self, node: Node, place: _Place) -> Node:
        match node:
            case Sequence(items):
                return self._sequence(items, place)
            case Choice(items):
                return Choice(tuple(self._relax(item, place) for item in items))
            case CaptureGroup(body):
                return replace(node, body=self._relax(body, place))
            case Repeat(most=0):  # Polars would drop the groups inside
                return EMPTY
            case Repeat(body):
                relaxed = replace(node, body=self._relax(body, None if node.loops else place))
                return self._untrusted(relaxed) if _is_empty_loop(node) else relaxed
            case Look():
                return self._look(node, place)
            case Atomic(body):
                return self._atomic(body, place)
            case Backreference():
                return self._untrusted(_ANY_TEXT)
        return node

    def _sequence(self, items: tuple[Node, ...], place: _Place) -> Node:
        measured: list[Node] = []
        pending: list[Node] = []
        for item in items:
            if pending and place is not None and _needs_checks(item):
                measured.append(passed := self._record(Sequence(tuple(pending))))
                place, pending = (*place, passed.label), []
            pending.append(self._relax(item, place))
        return Sequence((*measured, *pending))

    def _look(self, look: Look, place: _Place) -> Node:
        sees_only_its_side = not _needs_checks(look.body) and not _has_anchors(look.body)
        if place is None or not sees_only_its_side or group_labels(look.body) & self._captured:
            return self._untrusted(EMPTY)
        marker = self._record(EMPTY)
        offset, body = _offset(place, marker), render(look.body)
        if look.behind:
            found = pl.col(LINE).str.head(offset).str.contains(rf"{body}\z")
        else:
            found = _rest_of_line(offset).str.contains(rf"\A{body}")
        self.checks.append(found != look.negative)
        return marker

    def _atomic(self, body: Node, place: _Place) -> Node:
        relaxed = self._relax(body, place)
        if place is None or _has_anchors(body) or any(map(_is_beyond_checks, walk(body))):
            return self._untrusted(relaxed)
        taken = self._record(relaxed)
        first_choice = _rest_of_line(_offset(place, taken)).str.extract(rf"\A{render(relaxed)}", 0)
        self.checks.append(first_choice == pl.col(taken.label))
        return taken

    def _untrusted(self, node: Node) -> Node:
        """No match that passes through here is trusted."""
        marker = self._record(EMPTY)
        self.checks.append(pl.col(marker.label).is_null())
        return Sequence((marker, node))

    def _record(self, node: Node) -> CaptureGroup:
        self.labels.append(label := f"check{len(self.labels)}")
        return CaptureGroup(node, label)


def _offset(place: tuple[str, ...], group: CaptureGroup) -> pl.Expr:
    """Where the group starts; null where the match went another way."""
    lengths = (pl.col(label).str.len_chars() for label in place)
    return pl.when(pl.col(group.label).is_not_null()).then(pl.sum_horizontal(pl.lit(0), *lengths))


def _rest_of_line(offset: pl.Expr) -> pl.Expr:
    return pl.col(LINE).str.slice(offset)


def _is_empty_loop(node: Node) -> bool:
    """The engines disagree on when to leave a loop whose body can match nothing."""
    return isinstance(node, Repeat) and node.loops and can_be_empty(node.body)


def _is_beyond_checks(node: Node) -> bool:
    return isinstance(node, Backreference) or _is_empty_loop(node)


def _needs_checks(node: Node) -> bool:
    return any(isinstance(part, Look | Atomic) or _is_beyond_checks(part) for part in walk(node))


def _has_anchors(node: Node) -> bool:
    return any(isinstance(part, Anchor) for part in walk(node))
