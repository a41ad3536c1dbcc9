"""`message_matcher`: which messages an export takes."""

import operator
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache, reduce
from typing import Any

import lark
import polars as pl
from lark import Lark, Tree, UnexpectedInput

from cx_pipeline.errors import SettingsError
from cx_pipeline.exports.records.messages import FIELD, Variable, parse_variable
from cx_pipeline.hours import EPOCH

Columns = Mapping[Variable, list[Any]]
Test = Callable[[Columns, int], pl.Series]
Operand = Callable[[Columns], list[Any]]

_MOST_PARENTHESES = 200
_GRAMMAR = rf"""
?any_of: all_of ("||" all_of)*
?all_of: test ("&&" test)*
?test: "(" any_of ")"
     | BOOLEAN                                              -> constant
     | VARIABLE OPERATOR (TEXT | NUMBER | BOOLEAN | NIL)    -> comparison
     | VARIABLE MATCHES TEXT [PLAIN]                        -> search

VARIABLE: /{FIELD.pattern}(\[0\](\[\d{{1,9}}\])?)?|[A-Za-z_]\w*/
OPERATOR: /==|!=|<=|>=|<|>/
MATCHES: /=~|!~/
BOOLEAN.2: /(TRUE|FALSE)\b/
NIL: "NIL"
PLAIN: "%"
TEXT: /'(\\.|[^'\\])*'|"(\\.|[^"\\])*"|\/(\\.|[^\/\\])*\//
NUMBER: /[-+]?\d{{1,100}}(\.\d*)?([eE][-+]?\d+)?/
%ignore /\s+/
"""
_OPERATORS = {"==": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Matcher:
    """A value of another kind than the literal, or a missing one, passes only `!=` and `!~`."""

    def __init__(self, text: str) -> None:
        if text.count("(") > _MOST_PARENTHESES:
            raise SettingsError(f"a matcher has at most {_MOST_PARENTHESES} parentheses. Use =~ for many values.")
        try:
            tree = _parser().parse(text)
        except UnexpectedInput as error:
            raise SettingsError(
                f"cannot read line {error.line}, column {error.column}:\n{error.get_context(text)}"
                "Write tests such as Type == 'checkout' && (Fields[status] >= 500 || Fields[path] =~ '^/api')."
            ) from None
        compiler = _Compiler()
        self.matches: Test = compiler.compile(tree)
        self.variables = compiler.variables


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", start="any_of")


class _Compiler:
    """One method for each rule of the grammar."""

    def __init__(self) -> None:
        self.variables: set[Variable] = set()

    def compile(self, tree: Tree[lark.Token]) -> Test:
        children = [self.compile(child) if isinstance(child, Tree) else child for child in tree.children]
        test: Test = getattr(self, tree.data)(*children)
        return test

    def any_of(self, *tests: Test) -> Test:
        return lambda columns, count: reduce(operator.or_, [test(columns, count) for test in tests])

    def all_of(self, *tests: Test) -> Test:
        return lambda columns, count: reduce(operator.and_, [test(columns, count) for test in tests])

    def constant(self, word: lark.Token) -> Test:
        return lambda columns, count: pl.Series([word == "TRUE"] * count, dtype=pl.Boolean)

    def comparison(self, variable: lark.Token, sign: lark.Token, written: lark.Token) -> Test:
        operand, literal = self._operand(variable), _literal(variable, written)
        if written.type in ("NIL", "BOOLEAN") and sign not in ("==", "!="):
            raise SettingsError(f"{written} has no order (column {sign.column}). Compare it with == or !=.")
        kinds = (int, float) if type(literal) in (int, float) else (type(literal),)
        compare = _OPERATORS[sign.replace("!", "=")]

        def test(columns: Columns, count: int) -> pl.Series:
            values = operand(columns)
            if Decimal in set(map(type, values)):  # a number with more digits than a double, kept for its column
                values = [float(value) if type(value) is Decimal else value for value in values]
            passed = [type(value) in kinds and compare(value, literal) for value in values]
            result = pl.Series(passed, dtype=pl.Boolean)
            return ~result if sign == "!=" else result

        return test

    def search(self, variable: lark.Token, sign: lark.Token, written: lark.Token, plain: lark.Token | None) -> Test:
        operand, pattern = self._operand(variable), _unquoted(written) if plain else written[1:-1]

        def found(values: list[Any]) -> pl.Series:
            texts = pl.Series([value if type(value) is str else None for value in values], dtype=pl.String)
            return texts.str.contains(pattern, literal=plain is not None).fill_null(False)

        try:
            found([""])
        except pl.exceptions.PolarsError as error:
            cause = re.search(r"^error: (.*)", str(error), re.MULTILINE)
            raise SettingsError(
                f"{written} (column {written.column}) is not a regular expression: {cause[1] if cause else error}."
            ) from None
        return lambda columns, count: found(operand(columns)) ^ (sign == "!~")

    def _operand(self, written: lark.Token) -> Operand:
        """A field with several values is its first, or the one chosen as in `Fields[name][0][2]`."""
        name, *indexes = re.split(r"(?<=\])(?=\[)", written)
        variable = parse_variable(name)
        index = int(indexes[1][1:-1]) if indexes[1:] else 0
        self.variables.add(variable)

        def operand(columns: Columns) -> list[Any]:
            values = columns[variable]
            if not index and list not in set(map(type, values)):
                return values
            several = (value if type(value) is list else [value] for value in values)
            return [items[index] if index < len(items) else None for items in several]

        return operand


def _unquoted(written: lark.Token) -> str:
    return re.sub(rf"\\([\\{written[0]}])", r"\1", written[1:-1])


def _literal(variable: lark.Token, written: lark.Token) -> Any:
    if written.type == "NUMBER":
        return int(written) if written.lstrip("+-").isdigit() else float(written)
    if written.type != "TEXT":
        return {"TRUE": True, "FALSE": False, "NIL": None}[written]
    if variable != "Timestamp":
        return _unquoted(written)
    try:
        moment = datetime.fromisoformat(_unquoted(written))
    except ValueError:
        raise SettingsError(f"{written} is not a time. Write nanoseconds, or '2026-03-28T08:00:00Z'.") from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1) * 1000
