"""A pattern after parsing: references are expanded, and the dialects' differences are gone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum

from cx_pipeline.grok.charsets import CharSet


@dataclass(frozen=True, slots=True)
class Chars:
    members: CharSet


@dataclass(frozen=True, slots=True)
class Sequence:
    items: tuple["Node", ...]
    sources: tuple[str, ...] = ()
    """Each item as the user wrote it."""


@dataclass(frozen=True, slots=True)
class Choice:
    items: tuple["Node", ...]


@dataclass(frozen=True, slots=True)
class Repeat:
    body: "Node"
    least: int
    most: int | None
    lazy: bool = False

    @property
    def loops(self) -> bool:
        return self.most is None or self.most > 1


@dataclass(frozen=True, slots=True)
class Group:
    """Records its text only where an engine is asked for its label."""

    body: "Node"
    label: str


@dataclass(frozen=True, slots=True)
class Atomic:
    body: "Node"


@dataclass(frozen=True, slots=True)
class Look:
    body: "Node"
    behind: bool
    negative: bool


@dataclass(frozen=True, slots=True)
class Backreference:
    label: str
    ignore_case: bool


class Anchor(Enum):
    START = r"\A"
    END = r"\z"
    LINE_START = "(?m:^)"
    LINE_END = "(?m:$)"
    WORD_EDGE = r"\b"
    NO_WORD_EDGE = r"\B"


Node = Chars | Sequence | Choice | Repeat | Group | Atomic | Look | Backreference | Anchor
EMPTY = Sequence(())


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Sequence | Choice):
        return node.items
    return (node.body,) if isinstance(node, Repeat | Group | Atomic | Look) else ()


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (current := pending.pop())
        pending.extend(children(current))


def group_labels(node: Node) -> set[str]:
    return {part.label for part in walk(node) if isinstance(part, Group)}


def recalled_labels(node: Node) -> set[str]:
    """The groups that back-references need."""
    return {part.label for part in walk(node) if isinstance(part, Backreference)}


def can_be_empty(node: Node) -> bool:
    match node:
        case Chars():
            return False
        case Choice(items):
            return any(map(can_be_empty, items))
        case Look() | Repeat(least=0):
            return True
    return all(map(can_be_empty, children(node)))


def unrolled_size(node: Node, copies: Callable[[Repeat], int]) -> int:
    """The number of parts once each repeat's body is written out `copies` times, as engines do when they compile."""
    size = 1 + sum(unrolled_size(child, copies) for child in children(node))
    return size * copies(node) if isinstance(node, Repeat) else size
