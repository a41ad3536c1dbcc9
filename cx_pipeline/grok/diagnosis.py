"""Explains why a line does not match: the first part that fails, where, and what else looks wrong."""

from bisect import bisect_left
from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import groupby

import regex

from cx_pipeline.grok.engines import BacktrackingEngine
from cx_pipeline.grok.matcher import Grok
from cx_pipeline.grok.tree import CaptureGroup, Chars, Node, Sequence, backreferenced_labels, group_labels


@dataclass(frozen=True, slots=True)
class PatternPart:
    source: str
    node: Node
    within: tuple[str, ...]
    """The references that lead to it, outermost first."""


@dataclass(frozen=True, slots=True)
class Suspect:
    """A part that, tried alone on the rest of the line, finds nothing or only part of a word."""

    part: PatternPart
    finds: str | None


@dataclass(frozen=True, slots=True)
class Diagnosis:
    part: PatternPart
    position: int
    """The offset in the line, from 0, at which the parts before it stop matching."""
    suspects: list[Suspect]


def diagnose(grok: Grok, line: str) -> Diagnosis:
    """For a line that does not match. Raises TimeoutError where the pattern backtracks too much to tell."""
    root = grok.parsed.root
    backreferenced = backreferenced_labels(root)
    captured = {capture.label for capture in grok.parsed.captures}
    parts = list(_parts(root, grok.pattern, (), captured, backreferenced))

    def first(count: int) -> regex.Match[str] | None:
        return BacktrackingEngine(Sequence(tuple(part.node for part in parts[:count]))).find(line)

    failing = bisect_left(range(1, len(parts)), True, key=lambda count: first(count) is None)
    position = reached.end() if (reached := first(failing)) else 0
    references = (part for part in parts[failing:] if part.source.startswith("%{"))
    suspects = (_suspect(part, line, position) for part in references if not backreferenced_labels(part.node))
    return Diagnosis(parts[failing], position, [suspect for suspect in suspects if suspect])


def _parts(
    node: Node, source: str, within: tuple[str, ...], captured: Set[str], backreferenced: Set[str]
) -> Iterator[PatternPart]:
    """Opens the references that have fields of their own, and joins each run of literal characters."""
    if isinstance(node, CaptureGroup) and node.label not in backreferenced and group_labels(node.body) & captured:
        node, inside = node.body, (*within, source) if source.startswith("%{") else within
    else:
        inside = within
    if not isinstance(node, Sequence) or not node.sources:
        yield PatternPart(source, node, within)
        return
    for literal, run in groupby(zip(node.items, node.sources, strict=True), lambda pair: isinstance(pair[0], Chars)):
        items, sources = zip(*run, strict=True)
        if literal:
            yield PatternPart("".join(sources), Sequence(items), inside)
        else:
            for item, item_source in zip(items, sources, strict=True):
                yield from _parts(item, item_source, inside, captured, backreferenced)


def _suspect(part: PatternPart, line: str, start: int) -> Suspect | None:
    found = BacktrackingEngine(part.node).find(line, start)
    if not found:
        return Suspect(part, None)
    cuts_a_word = any(0 < edge < len(line) and line[edge - 1 : edge + 1].isalnum() for edge in found.span())
    return Suspect(part, found[0]) if cuts_a_word and found[0] else None
