"""Severities compare by rank, and in any letter case."""

from cx_pipeline.errors import UsageError
from cx_pipeline.fields.dialect.tree import Node, fill, literal, parse_expression
from cx_pipeline.fields.fixed_columns import SEVERITIES, SEVERITY_OF
from cx_pipeline.plain_text import sql_string

_RANKS = {spelling: SEVERITIES.index(name) + 1 for spelling, name in SEVERITY_OF.items()}
_RANK = f"CASE lower(x::VARCHAR) {' '.join(f'WHEN {word!r} THEN {rank}' for word, rank in _RANKS.items())} END"


def _word(node: Node) -> str | None:
    word = literal(node, "STRING", "INTEGER")
    return word and word.lower()


def is_unranked(node: Node) -> bool:
    """True for a constant that is no severity."""
    return _word(node) not in (None, *_RANKS)


def rank(node: Node) -> Node:
    """Null for a severity that has none."""
    if is_unranked(node):
        raise UsageError(f"{node['literal'].get('text', '')!r} has no rank. Use one of {', '.join(SEVERITIES)}.")
    return parse_expression(str(_RANKS[word])) if (word := _word(node)) else fill(_RANK, x=node)


def stored_name(node: Node) -> Node | None:
    """A constant as `events` spells it. Compared with the bare column, it lets DuckDB skip row groups."""
    word = _word(node)
    return parse_expression(sql_string(SEVERITIES[_RANKS[word] - 1])) if word in _RANKS else None


def identity(node: Node) -> Node:
    """The same for all spellings of one severity."""
    if (word := _word(node)) is not None:
        return parse_expression(sql_string(str(_RANKS.get(word, word))))
    return fill("coalesce(r::VARCHAR, lower(x::VARCHAR))", r=rank(node), x=node)
