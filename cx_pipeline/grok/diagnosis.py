"""Explains why a line does not match: the first token that fails, where, and what else looks wrong."""

from bisect import bisect_left
from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import groupby

import regex

from cx_pipeline.grok.engines import BacktrackingEngine
from cx_pipeline.grok.matcher import Grok
from cx_pipeline.grok.tree import Chars, Group, Node, Sequence, group_labels, recalled_labels


@dataclass(frozen=True, slots=True)
class Token:
    source: str
    node: Node
    within: tuple[str, ...]
    """The references that lead to it, outermost first."""


@dataclass(frozen=True, slots=True)
class Suspect:
    """A token that, tried alone on the rest of the line, finds nothing or only part of a word."""

    token: Token
    finds: str | None


@dataclass(frozen=True, slots=True)
class Diagnosis:
    token: Token
    position: int
    """From 0: where the tokens before it stop."""
    suspects: list[Suspect]


def diagnose(grok: Grok, line: str) -> Diagnosis:
    """For a line that does not match. Raises TimeoutError where the pattern backtracks too much to tell."""
    root = grok.parsed.root
    recalled = recalled_labels(root)
    captured = {capture.label for capture in grok.parsed.captures}
    tokens = list(_tokens(root, grok.pattern, (), captured, recalled))

    def first(count: int) -> regex.Match[str] | None:
        return BacktrackingEngine(Sequence(tuple(token.node for token in tokens[:count]))).find(line)

    failing = bisect_left(range(1, len(tokens)), True, key=lambda count: first(count) is None)
    position = reached.end() if (reached := first(failing)) else 0
    references = (token for token in tokens[failing:] if token.source.startswith("%{"))
    suspects = (_suspect(token, line, position) for token in references if not recalled_labels(token.node))
    return Diagnosis(tokens[failing], position, [suspect for suspect in suspects if suspect])


def _tokens(
    node: Node, source: str, within: tuple[str, ...], captured: Set[str], recalled: Set[str]
) -> Iterator[Token]:
    """Opens the references that have fields of their own, and joins each run of literal characters."""
    if isinstance(node, Group) and node.label not in recalled and group_labels(node.body) & captured:
        node, inside = node.body, (*within, source) if source.startswith("%{") else within
    else:
        inside = within
    if not isinstance(node, Sequence) or not node.sources:
        yield Token(source, node, within)
        return
    for literal, run in groupby(zip(node.items, node.sources, strict=True), lambda pair: isinstance(pair[0], Chars)):
        items, sources = zip(*run, strict=True)
        if literal:
            yield Token("".join(sources), Sequence(items), inside)
        else:
            for item, item_source in zip(items, sources, strict=True):
                yield from _tokens(item, item_source, inside, captured, recalled)


def _suspect(token: Token, line: str, start: int) -> Suspect | None:
    found = BacktrackingEngine(token.node).find(line, start)
    if not found:
        return Suspect(token, None)
    cuts_a_word = any(0 < edge < len(line) and line[edge - 1 : edge + 1].isalnum() for edge in found.span())
    return Suspect(token, found[0]) if cuts_a_word and found[0] else None
