"""What counts as a strict JSON object. Anything else is kept as the text it came as."""

from typing import Any

import msgspec
import polars as pl

MAX_DEPTH = 64
Document = dict[str, Any]

# msgspec refuses NaN, 1e400 and half a surrogate pair, keeps integers of any size, and lets the last repeated key win.
_decode = msgspec.json.Decoder().decode


def _nested_at_most(levels: int) -> str:
    """Matches valid JSON of that depth. The regex parser's own nesting limit keeps `levels` below MAX_DEPTH."""
    flat = r'[^"\[\]{}]|"(?:[^"\\]|\\.)*"'
    pattern = f"(?:{flat})*"
    for _ in range(levels):
        pattern = rf"(?:{flat}|[\[{{]{pattern}[\]}}])*"
    return f"^{pattern}$"


_SURELY_SHALLOW = _nested_at_most(20)


def parse_objects(texts: pl.Series) -> list[Document | None]:
    """None where a text is null or not a strict JSON object."""
    documents = list(map(_parse, texts.to_list()))
    many_brackets = (
        texts.str.count_matches("{", literal=True) + texts.str.count_matches("[", literal=True)
    ) > MAX_DEPTH
    if many_brackets.any():
        suspects = many_brackets.arg_true()
        for row in suspects.filter(~texts.gather(suspects).str.contains(_SURELY_SHALLOW)):
            if _is_too_deep(documents[row]):
                documents[row] = None
    return documents


def _parse(text: str | None) -> Document | None:
    try:
        value = _decode(text or "")
    except (msgspec.DecodeError, RecursionError):
        return None
    return value if type(value) is dict else None


def _is_too_deep(document: Document | None) -> bool:
    level: list[Any] = [document] if document else []
    for _ in range(MAX_DEPTH):
        children = (child for parent in level for child in (parent.values() if type(parent) is dict else parent))
        level = [child for child in children if type(child) in (dict, list)]
    return bool(level)
