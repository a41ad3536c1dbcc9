"""Parses a Grok pattern, in the syntax that Glue (Java) and Logstash (Ruby) accept between them, into a tree."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count

from cx_pipeline.errors import GrokError, did_you_mean
from cx_pipeline.grok import charsets
from cx_pipeline.grok.captures import TYPE_SPELLINGS, Capture
from cx_pipeline.grok.scanner import Scanner
from cx_pipeline.grok.tree import (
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
    unrolled_size,
)

MAX_SIZE = 100_000
MAX_COUNT = 100_000
MAX_CAPTURES = 1000
_CODE_POINTS_OF_ONE_CHARACTER = 1024  # \p{L} is short to write but large to compile, so it counts for more
_DISCARDED_FIELD = "UNWANTED"
_QUANTIFIER = r"[*+?]|\{(?:(\d{1,9})|(\d{1,9}),(\d{0,9})|,(\d{1,9}))\}"
_BOUNDS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_NEWLINE = Chars(charsets.NEWLINE)
_FIXED: dict[str, Node] = {
    "^": Anchor.LINE_START,
    "$": Anchor.LINE_END,
    r"\A": Anchor.START,
    r"\z": Anchor.END,
    r"\Z": Choice((Anchor.END, Look(Sequence((_NEWLINE, Anchor.END)), behind=False, negative=False))),
    r"\b": Anchor.WORD_EDGE,
    r"\B": Anchor.NO_WORD_EDGE,
    r"\R": Atomic(
        Choice((Sequence((Chars(charsets.of("\r")), _NEWLINE)), Chars(charsets.of("\n\v\f\r\x85\u2028\u2029"))))
    ),
}


@dataclass
class ParsedPattern:
    root: Node = field(init=False)
    captures: list[Capture] = field(default_factory=list)
    definitions: dict[str, str] = field(default_factory=dict)
    """Those that the pattern uses, directly or not."""
    trails: set[tuple[str, ...]] = field(default_factory=set)
    """Each chain of references that leads to one of them."""


def parse_pattern(pattern: str, library: Mapping[str, str]) -> ParsedPattern:
    if not pattern:
        raise GrokError("The pattern is empty. Write one such as `%{IP:client} %{GREEDYDATA:rest}`.")
    expansion = _Expansion(library)
    parsed = expansion.parsed
    parsed.root = _Parser(pattern, (), expansion, flags=frozenset("s"), depth=0).whole()
    _check_size(unrolled_size(parsed.root, lambda repeat: repeat.least + 1))  # `regex` writes x{2,} out as xxx*
    if len(parsed.captures) > MAX_CAPTURES:
        raise GrokError(f"The pattern has more than {MAX_CAPTURES:,} captures. Split it into several patterns.")
    return parsed


def _check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise GrokError(
            f"The pattern is longer than {MAX_SIZE:,} characters once its references and repeats are written out. "
            "Split it into several patterns, or use fewer nested repeats and smaller counts."
        )


class _Expansion:
    """What a pattern and all the definitions below it share."""

    def __init__(self, library: Mapping[str, str]) -> None:
        self.library = library
        self.parsed = ParsedPattern()
        self.labels = (f"g{number}" for number in count())
        self.closed_groups: set[str] = set()
        self._size = 0

    def grow(self, size: int) -> None:
        self._size += size
        _check_size(self._size)

    def group(self, body: Node, label: str) -> CaptureGroup:
        self.closed_groups.add(label)
        return CaptureGroup(body, label)


class _Parser:
    """Parses one text: the pattern, or the definition that `trail` leads to."""

    def __init__(
        self, text: str, trail: tuple[str, ...], expansion: _Expansion, flags: frozenset[str], depth: int
    ) -> None:
        expansion.grow(len(text))
        self._scanner = Scanner(text, f"the definition of {trail[-1]}" if trail else "the pattern")
        self._trail, self._expansion, self._flags, self._depth = trail, expansion, flags, depth
        self._numbered: list[str] = []

    def whole(self) -> Node:
        node = self._choice()
        if stray := self._scanner.sees(r"\)"):
            self._scanner.fail(r"this ) closes nothing. Write \) for the character itself.", stray.start())
        return node

    def _choice(self) -> Node:
        self._depth += 1
        self._scanner.check_depth(self._depth)
        branches = [self._sequence()]
        while self._scanner.take(r"\|"):
            branches.append(self._sequence())
        self._depth -= 1
        return branches[0] if len(branches) == 1 else Choice(tuple(branches))

    def _sequence(self) -> Node:
        items, sources = [], []
        self._skip_non_matching()
        while self._scanner.sees(r"[^|)]"):
            start = self._scanner.position
            items.append(self._repeated(self._atom()))
            sources.append(self._scanner.text[start : self._scanner.position])
        return Sequence(tuple(items), tuple(sources))

    def _skip_non_matching(self) -> None:
        """Comments, changes of flags, and in `(?x)` mode white space."""
        while True:
            if change := self._scanner.take(r"\(\?([imsxadu]*)(?:-([imsxadu]+))?\)"):
                self._change_flags(change[1], change[2])
            elif not self._scanner.take(r"\(\?#[^)]*\)" + (r"|\s+|#[^\n]*" if "x" in self._flags else "")):
                return

    def _change_flags(self, on: str, off: str | None) -> None:
        # Ruby's m is Java's s. Java's m needs no flag, because ^ and $ always work by line.
        self._flags = self._flags.union(on.replace("m", "s")).difference((off or "").replace("m", "s"))

    def _repeated(self, node: Node) -> Node:
        scanner = self._scanner
        self._skip_non_matching()
        for stacked in count():
            if not (found := scanner.take(_QUANTIFIER)):
                break
            scanner.check_depth(self._depth + stacked)
            exactly, at_least, up_to, at_most = found.groups()
            limit = exactly or up_to or at_most
            least, most = _BOUNDS.get(found[0]) or (int(exactly or at_least or 0), int(limit) if limit else None)
            if most is not None and not least <= most <= MAX_COUNT:
                scanner.fail(f"write the smaller count first, and none above {MAX_COUNT:,}.", found.start())
            mode = scanner.take(r"[?+]")
            node = Repeat(node, least, most, lazy=bool(mode and mode[0] == "?"))
            if mode and mode[0] == "+":
                node = Atomic(node)
            self._skip_non_matching()
        return node

    def _atom(self) -> Node:
        scanner, start, ignore_case = self._scanner, self._scanner.position, "i" in self._flags
        if scanner.sees(r"%\{(?!\d*,?\d*\})"):
            return self._reference()
        if scanner.take(r"\("):
            return self._group(start)
        if scanner.take(r"\."):
            return Chars(charsets.ANYTHING if "s" in self._flags else ~charsets.NEWLINE)
        if fixed := scanner.take(r"[$^]|\\[AzZbBR]"):
            return _FIXED[fixed[0]]
        if quoted := scanner.take(r"\\Q(.*?)(?:\\E|\Z)"):
            sets = map(charsets.of, quoted[1])
            return Sequence(tuple(map(Chars, map(charsets.in_either_case, sets) if ignore_case else sets)))
        if backreference := scanner.take(r"\\([1-9]\d?)|\\k<([^>]+)>"):
            return Backreference(self._backreferenced_label(backreference[1] or backreference[2], start), ignore_case)
        if scanner.sees(r"[*+?]"):
            scanner.fail("there is nothing to repeat. Put a backslash before it for the character itself.", start)
        members = scanner.characters(ignore_case)
        self._expansion.grow(members.bit_length() // _CODE_POINTS_OF_ONE_CHARACTER)
        return Chars(members)

    def _backreferenced_label(self, group: str, start: int) -> str:
        labels = {str(number): label for number, label in enumerate(self._numbered, 1)}
        labels |= {capture.name: capture.label for capture in self._expansion.parsed.captures}
        if labels.get(group) not in self._expansion.closed_groups:
            self._scanner.fail(f"no group {group} comes before this back-reference.", start)
        return labels[group]

    def _group(self, start: int) -> Node:
        scanner, outer_flags = self._scanner, self._flags
        node: Node
        if look := scanner.take(r"\?(<?)([=!])"):
            node = Look(self._choice(), behind=bool(look[1]), negative=look[2] == "!")
        elif scanner.take(r"\?>"):
            node = Atomic(self._choice())
        elif change := scanner.take(r"\?([imsxadu]*)(?:-([imsxadu]+))?:"):
            self._change_flags(change[1], change[2])
            node = self._choice()
        elif opening := scanner.take(r"\?P?<([^>]+)>|\?'([^']+)'|(?!\?)"):
            self._numbered.append(label := self._label(opening[1] or opening[2], start))
            node = self._expansion.group(self._choice(), label)
        else:
            scanner.fail("this kind of group is not supported. A named one is (?<name>…).", start)
        if not scanner.take(r"\)"):
            scanner.fail(r"this ( is never closed. Write \( for the character itself.", start)
        self._flags = outer_flags
        return node

    def _reference(self) -> Node:
        scanner, start, library = self._scanner, self._scanner.position, self._expansion.library
        found = scanner.take(r"%\{([\w-]+)(?::([^{}=]*))?(?:=((?:\\.|[^{}\\]|\{[^{}]*\})+))?\}")
        if not found:
            scanner.fail(r"write a reference as %{NAME}, %{NAME:field} or %{NAME:field:type}, or %\{ for text.", start)
        name, target, definition = found.groups()
        if name in self._trail:
            scanner.fail(f"{name} refers to itself: {' > '.join((*self._trail, name))}. Break the circle.", start)
        if definition is None:
            if name not in library:
                advice = f"{did_you_mean(name.upper(), library)} Define your own as a `NAME regex` line."
                scanner.fail(f"no pattern is named {name}.{advice}", start)
            definition = self._expansion.parsed.definitions[name] = library[name]
            self._expansion.parsed.trails.add((*self._trail, name))
        label = self._label(target, start)
        body = _Parser(definition, (*self._trail, name), self._expansion, self._flags, self._depth).whole()
        return self._expansion.group(body, label)

    def _label(self, target: str | None, start: int) -> str:
        """Names a new group, and registers it as a capture if it has a target: `field`, `field:type`, `field;type`."""
        label = next(self._expansion.labels)
        name, spelling, *_date_format = [*(target or "").replace(";", ":").split(":"), ""]
        if spelling and spelling.lower() not in TYPE_SPELLINGS:
            self._scanner.fail(f"{spelling!r} is not a type.{did_you_mean(spelling, TYPE_SPELLINGS)}", start)
        if name and name != _DISCARDED_FIELD:
            self._expansion.parsed.captures.append(Capture(name, TYPE_SPELLINGS.get(spelling.lower()), label))
        return label
