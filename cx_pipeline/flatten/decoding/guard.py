"""A regular expression that matches only documents that Polars decodes exactly under a shape.

It settles keys, kinds, number sizes, surrogate pairs and that brackets balance. It is lax about commas, which keeps
it small; the decoder raises on those.
"""

import json

import polars as pl

from cx_pipeline.field_paths import Keys
from cx_pipeline.flatten.decoding.shapes import NULL, NUMBER, OBJECT, Shape
from cx_pipeline.flatten.fields import EMPTY_LIST

_SPACE = r"[ \t\r\n]*"
_UNICODE_ESCAPE = r"u(?:[0-9a-cefA-CEF]|[dD](?:[0-7]|[89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F]))"
_EXACT_WHOLE = r"(?:0|-?[1-9][0-9]{0,14})"
_FRACTION = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+(?:[eE][+-]?[0-9]{1,2})?|[eE][+-]?[0-9]{1,2})"
_SCALARS = {
    "string": rf'"(?:[^"\\\x00-\x1f]|\\(?:["\\/bfnrt]|{_UNICODE_ESCAPE}))*"',
    "long": r"(?:0|-?[1-8][0-9]{0,18}|-?9[0-9]{0,17})",
    "double": _FRACTION,
    NUMBER: f"(?:{_EXACT_WHOLE}|{_FRACTION})",
    "boolean": "(?:true|false)",
}


def _list_of(item: str, first: str = "", others: str = "") -> str:
    comma = f"{_SPACE},{_SPACE}"
    leading = f"(?:{first}{comma})*" if first else ""
    return rf"\[{_SPACE}(?:{leading}{item}(?:{comma}{others or item})*{_SPACE})?\]"


_VALUES = {
    **_SCALARS,
    **{f"list<{kind}>": _list_of(_SCALARS[kind]) for kind in ("string", "long", "boolean")},
    "list<double>": _list_of(_FRACTION, first=_EXACT_WHOLE, others=_SCALARS[NUMBER]),
    EMPTY_LIST: rf"\[{_SPACE}\]",
    NULL: "null",
}


def guard_pattern(shape: Shape) -> str:
    """With an order, this also proves that no key repeats. Without one, see `count_members`."""
    return f"^{_SPACE}{_object(shape, ())}{_SPACE}$"


def count_members(texts: pl.Series) -> pl.Series:
    """At least the number of members in each text that passed the guard of a shape with no order.

    Such a guard admits no null, so a text has no repeated key if as many members come out of it.
    """
    return texts.str.count_matches('":', literal=True) - texts.str.count_matches('\\":', literal=True)


def _object(shape: Shape, parent: Keys) -> str:
    members = [_member(shape, keys) for keys in shape.children(parent) if shape.order or shape.members[keys] != NULL]
    if shape.order or not members:
        body = "".join(f"(?:{member}{_SPACE}(?:,{_SPACE})?)?" for member in members)
    else:
        body = f"(?:(?:{'|'.join(members)}){_SPACE}(?:,{_SPACE})?)*"
    return rf"\{{{_SPACE}{body}\}}"


def _member(shape: Shape, keys: Keys) -> str:
    kind = shape.members[keys]
    value = _object(shape, keys) if kind == OBJECT else _VALUES[kind]
    spellings = dict.fromkeys(json.dumps(keys[-1], ensure_ascii=escaped) for escaped in (False, True))
    key = f"(?:{'|'.join(map(pl.escape_regex, spellings))})"
    return f"{key}{_SPACE}:{_SPACE}(?:{value}|null)" if shape.order else f"{key}:{_SPACE}{value}"
