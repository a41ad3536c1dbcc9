"""Writes a tree as a regular expression."""

from collections.abc import Container

from cx_pipeline.grok import charsets
from cx_pipeline.grok.tree import Anchor, Atomic, Backreference, Chars, Choice, Group, Look, Node, Repeat, Sequence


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
            case Group(body, label):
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
