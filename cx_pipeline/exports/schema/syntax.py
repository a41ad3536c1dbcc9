"""Reads the text of a message schema into declarations that know their line and column."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import lark
from lark import Lark, Transformer, UnexpectedInput, UnexpectedToken, v_args

from cx_pipeline.errors import SettingsError

BARE_NAME = r'(?:(?!\/\/)[^\s\x00-\x1f{}();=#"\\])+'
QUOTED_NAME = r'"[^"\\\x00-\x1f]+"'
_GRAMMAR = rf"""
start: "message"i NAME "{{" fields "}}" ";"?
fields: field+
field: REPETITION TYPE NAME [annotation] _id? ";"                     -> primitive
     | REPETITION GROUP NAME [annotation] _id? "{{" fields "}}" ";"?  -> group
annotation: "(" ANNOTATION ")"
_id: "=" _NUMBER

REPETITION: /(required|optional|repeated)\b/i
GROUP.2: /group\b/i
TYPE: /\w+(\s*\(\s*\d+\s*\))?/
NAME: /{QUOTED_NAME}|{BARE_NAME}/
ANNOTATION: /\w+(\s*\([\w\s,]*\))?/
_NUMBER: /-?\d+/
%ignore /\s+/
%ignore /(#|\/\/)[^\n]*/
"""
_EXPECTED = {
    "$END": "the end",
    "<END-OF-FILE>": "the end",
    "REPETITION": "required, optional, repeated",
    "GROUP": "group",
    "TYPE": "a type",
    "NAME": "a name",
    "ANNOTATION": "an annotation",
    "_NUMBER": "a field id",
}


class SchemaError(SettingsError):
    def __init__(self, place: lark.Token | UnexpectedInput, problem: str) -> None:
        ending = "" if problem.endswith("?") else "."
        super().__init__(f"line {place.line}, column {place.column}: {problem}{ending}")


@dataclass(frozen=True)
class Declaration:
    repetition: str
    type: lark.Token
    name: lark.Token
    annotation: lark.Token | None
    children: "list[Declaration]"
    """Empty for a primitive."""


@v_args(inline=True)
class _ToDeclarations(Transformer[lark.Token, Any]):
    def start(self, name: lark.Token, fields: list[Declaration]) -> list[Declaration]:
        return fields

    def fields(self, *fields: Declaration) -> list[Declaration]:
        return list(fields)

    def annotation(self, written: lark.Token) -> lark.Token:
        return written.update(value="".join(written.upper().split()))

    def primitive(
        self, repetition: lark.Token, kind: lark.Token, name: lark.Token, annotation: lark.Token | None
    ) -> Declaration:
        return self.group(repetition, kind, name, annotation, [])

    def group(
        self,
        repetition: lark.Token,
        kind: lark.Token,
        name: lark.Token,
        annotation: lark.Token | None,
        children: list[Declaration],
    ) -> Declaration:
        kind, name = kind.update(value="".join(kind.lower().split())), name.update(value=name.strip('"'))
        return Declaration(repetition.lower(), kind, name, annotation, children)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_ToDeclarations())


def parse_declarations(text: str) -> list[Declaration]:
    try:
        declarations: Any = _parser().parse(text)
    except UnexpectedInput as error:
        at_end = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        found = "the end" if at_end else repr(text[error.pos_in_stream :].split(maxsplit=1)[0][:40])
        names = getattr(error, "accepts", None) or getattr(error, "allowed", ())
        expected = sorted(_EXPECTED.get(name) or repr(_parser().get_terminal(name).pattern.value) for name in names)
        raise SchemaError(error, f"expected {' or '.join(expected)}, but found {found}") from None
    return list(declarations)
