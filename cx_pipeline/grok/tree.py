"""A parsed pattern, with its references expanded and the dialects' differences gone, and its regular expression."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from enum import Enum

from cx_pipeline.grok import charsets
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
class CaptureGroup:
    """A group that captures its text only if an engine is asked for its label."""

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


Node = Chars | Sequence | Choice | Repeat | CaptureGroup | Atomic | Look | Backreference | Anchor
EMPTY = Sequence(())


def children(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Sequence | Choice):
        return node.items
    return (node.body,) if isinstance(node, Repeat | CaptureGroup | Atomic | Look) else ()


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (current := pending.pop())
        pending.extend(children(current))


def group_labels(node: Node) -> set[str]:
    return {part.label for part in walk(node) if isinstance(part, CaptureGroup)}


def backreferenced_labels(node: Node) -> set[str]:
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


def render(root: Node, labels: Container[str] = ()) -> str:
    """Only the groups in `labels` capture. Polars reads the result unless it holds a construct that it lacks."""

    def text(node: Node) -> str:
        match node:
            case Chars(members):
                return charsets.spell(members)
            case Sequence(items):
                return "".join(map(text, items))
            case Choice(items):
                return f"(?:{'|'.join(map(text, items))})"
            case Repeat(body, least, most, lazy):
                unit = text(body) if isinstance(body, Chars | Choice) else f"(?:{text(body)})"
                return f"{unit}{{{least},{'' if most is None else most}}}{'?' * lazy}"
            case CaptureGroup(body, label):
                return f"(?P<{label}>{text(body)})" if label in labels else text(body)
            case Atomic(body):
                return f"(?>{text(body)})"
            case Look(body, behind, negative):
                return f"(?{'<' * behind}{'!' if negative else '='}{text(body)})"
            case Backreference(label, ignore_case):
                return f"(?{'i' * ignore_case}:(?P={label}))"
            case Anchor():
                return node.value

    return text(root)
