"""A regular expression that picks out the documents of one shape, so that the decoder is not stopped by the others.

It settles keys, kinds and the sizes of numbers. It cannot see a repeated key and is lax about commas, which keeps it
small; the decoder refuses those.
"""

import json
from typing import NamedTuple

import polars as pl

from cx_pipeline.fields.kinds import EMPTY_LIST
from cx_pipeline.fields.paths import Keys
from cx_pipeline.flatten.decoding.shapes import NULL, NUMBER, OBJECT, Shape

_SPACE = r"[ \t\r\n]*"
_UNICODE_ESCAPE = r"u(?:[0-9a-cefA-CEF]|[dD](?:[0-7]|[89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F]))"
_FRACTION = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+(?:[eE][+-]?[0-9]{1,2})?|[eE][+-]?[0-9]{1,2})"
_NUMBER = rf"(?:0|-?[1-9][0-9]*|{_FRACTION})"
_SCALARS = {
    "string": rf'"(?:[^"\\\x00-\x1f]|\\(?:["\\/bfnrt]|{_UNICODE_ESCAPE}))*"',
    "long": r"(?:0|-?[1-8][0-9]{0,18}|-?9[0-9]{0,17})",
    "double": _NUMBER,
    "boolean": "(?:true|false)",
}
_VALUES = {
    **_SCALARS,
    **{f"list<{kind}>": rf"\[{_SPACE}(?:{item}{_SPACE}(?:,{_SPACE})?)*\]" for kind, item in _SCALARS.items()},
    "double": _FRACTION,
    NUMBER: _NUMBER,
    EMPTY_LIST: rf"\[{_SPACE}\]",
    NULL: "null",
}


class Braces(NamedTuple):
    """What a text lacks to be a whole object. Adding it to each would copy them all once more."""

    opening: str = ""
    closing: str = ""


def guard_pattern(shape: Shape, braces: Braces) -> str:
    whole = _object(shape, ())
    own = whole.removeprefix(pl.escape_regex(braces.opening)).removesuffix(pl.escape_regex(braces.closing))
    return f"^{_SPACE}{own}{_SPACE}$"


def _object(shape: Shape, parent: Keys) -> str:
    members = "|".join(_member(shape, keys) for keys in shape.children(parent))
    return rf"\{{{_SPACE}(?:(?:{members}){_SPACE}(?:,{_SPACE})?)*\}}" if members else rf"\{{{_SPACE}\}}"


def _member(shape: Shape, keys: Keys) -> str:
    kind = shape.members[keys]
    value = _object(shape, keys) if kind == OBJECT else _VALUES[kind]
    spellings = dict.fromkeys(json.dumps(keys[-1], ensure_ascii=escaped) for escaped in (False, True))
    return f"(?:{'|'.join(map(pl.escape_regex, spellings))}){_SPACE}:{_SPACE}(?:{value}|null)"
