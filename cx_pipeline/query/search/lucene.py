"""A Lucene query, as Coralogix reads it, to a condition."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import polars as pl
from luqum import tree
from luqum.exceptions import ParseError
from luqum.thread import parse

from cx_pipeline.derived.search_index import whole_words
from cx_pipeline.errors import UsageError
from cx_pipeline.fields.fixed_columns import SEVERITIES, SEVERITY_OF
from cx_pipeline.hours import HourRange, parse_duration, parse_period
from cx_pipeline.lake.read import Selection
from cx_pipeline.query.search.conditions import And, Anywhere, Condition, Not, Or
from cx_pipeline.query.search.field_names import FieldNames, fixed_name
from cx_pipeline.query.search.terms import Bound, Exists, Pattern, Range, Term
from cx_pipeline.query.search.tokens import Token

_LONGEST_QUERY = 20_000
_DEEPEST = 50

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_PIECE = re.compile(
    rf"""
      (?P<field> (?:[^\s:()\[\]{{}}"\\/!+-]|\\.|\[{_QUOTED}\]) (?:[^\s:()\[\]{{}}"\\]|\\.|\[{_QUOTED}\])* ) :(?!//) \s*
    | (?P<sign> [-+!] ) (?=\S)
    """,
    re.VERBOSE,
)
_VALUE = re.compile(
    rf"""
      (?P<open> [\[{{] ) \s* (?P<low> {_QUOTED}|[^\s"]+ ) \s+ (?i:TO)
      \s+ (?P<high> {_QUOTED}|[^\s"\]}}]+ ) \s* (?P<close> [\]}}] )
    | (?P<operator> [<>]=? ) \s* (?P<bound> {_QUOTED}|[^\s")]+ )
    | (?P<as_is> {_QUOTED} [~^0-9.]* | /(?:[^/\\]|\\.)+/ (?=$|[\s)]) | [()] (?:\^[0-9.]+)? | \s+ )
    | (?P<word> (?:[^\s()"\\]|\\.|\[{_QUOTED}\])+? ) (?P<suffix> [~^][0-9.]* )? (?=$|[\s()"])
    """,
    re.VERBOSE,
)
_SIGNS = {"&&": "AND", "||": "OR", "!": "NOT "}
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d{1,3})?")


def parse_query(query: str) -> Callable[[Selection], Condition]:
    """The fields are looked up once the events in range are known."""
    if not query.strip() or len(query) > _LONGEST_QUERY:
        raise UsageError(f"Give a query of up to {_LONGEST_QUERY:,} characters, such as 'severity:error AND redis*'.")
    if not re.search('"', query) and re.search("[“”]", query):
        query = re.sub("[“”]", '"', query)
    try:
        parsed = parse(_strict(query))
    except ParseError:
        raise _malformed() from None
    return lambda events: _Compiler(FieldNames(events)).condition(parsed, None, 0)


def _malformed() -> UsageError:
    return UsageError(
        "The query is not complete. Close each quote and bracket, and put a value after each operator and field."
    )


def _strict(query: str) -> str:
    """Escapes what people leave bare and Lucene's grammar would misread: URLs, paths and negative numbers."""
    parts, at, is_value = [], 0, False
    while at < len(query):
        if not is_value and (match := _PIECE.match(query, at)):
            is_value = bool(match["field"])
            parts.append(_escaped(match["field"]) + ":" if is_value else _SIGNS.get(match[0], match[0]))
        elif match := _VALUE.match(query, at):
            is_value = False
            parts.append(_strict_value(match))
        else:
            raise _malformed()
        at = match.end()
    return "".join(parts)


def _strict_value(match: re.Match[str]) -> str:
    def quoted(bound: str) -> str:
        return bound if bound == "*" or bound.startswith('"') else f'"{bound}"'

    if match["open"]:
        return f"{match['open']}{quoted(match['low'])} TO {quoted(match['high'])}{match['close']}"
    if match["operator"]:
        return match["operator"] + quoted(match["bound"])
    return match["as_is"] or _SIGNS.get(match[0]) or _escaped(match["word"]) + (match["suffix"] or "")


def _escaped(word: str) -> str:
    return re.sub(r"(\\.)|([^\w*?])", lambda match: match[1] or f"\\{match[2]}", word)


def _unescaped(text: str) -> tuple[str, list[int]]:
    """With the places of its wildcards."""
    characters = re.findall(r"\\?.", text, re.DOTALL)
    return "".join(one[-1] for one in characters), [n for n, one in enumerate(characters) if one in ("*", "?")]


class _Compiler:
    def __init__(self, names: FieldNames) -> None:
        self._names = names

    def condition(self, node: tree.Item, field: str | None, depth: int) -> Condition:
        if depth > 2 * _DEEPEST:
            raise UsageError(f"The query has more than {_DEEPEST} levels of brackets. Simplify it.")
        if isinstance(node, tree.SearchField):
            return self.condition(node.expr, _unescaped(node.name)[0], depth + 1)
        if isinstance(node, tree.Fuzzy | tree.Proximity):
            raise UsageError("Searching by likeness, with ~, is not supported. Use a wildcard, or put the ~ in quotes.")
        if isinstance(node, tree.Term | tree.Range | tree.OpenRange):
            return self._leaf(node, field)
        parts = [self.condition(child, field, depth + 1) for child in node.children]
        if isinstance(node, tree.Not | tree.Prohibit):
            return Not(parts)
        return Or(parts) if isinstance(node, tree.OrOperation) else And(parts)

    def _leaf(self, node: tree.Item, field: str | None) -> Condition:
        if field in ("_exists_", "_missing_") and isinstance(node, tree.Term):
            exists = self._names.condition(_text(node)[0], Exists())
            return exists if field == "_exists_" else Not([exists])
        if field in (None, "*"):
            if not isinstance(node, tree.Term):
                raise UsageError("A range needs a field, as in status:[500 TO 599] or duration:>100.")
            return And([]) if node.value == "*" else Anywhere(_term(node, is_whole=False))
        with suppress(UsageError):  # unless a field really has that name
            if str(field).endswith((".keyword", ".numeric")):
                return self._in_field(node, str(field)[: -len(".keyword")], is_whole=True)
        return self._in_field(node, str(field), is_whole=False)

    def _in_field(self, node: tree.Item, field: str, *, is_whole: bool) -> Condition:
        is_severity = fixed_name(field) == "severity"
        if not isinstance(node, tree.Term):
            return self._names.condition(field, _severities(node) if is_severity else _range(node))
        if node.value == "*":
            return self._names.condition(field, Exists())
        if is_severity and (name := SEVERITY_OF.get(_text(node)[0].lower())):
            return self._names.condition(field, Pattern(f"^{name}$"))
        return self._names.condition(field, _term(node, is_whole=is_whole))


def _text(node: tree.Term) -> tuple[str, list[int]]:
    """In quotes, no character is a wildcard."""
    return (_unescaped(node.value[1:-1])[0], []) if isinstance(node, tree.Phrase) else _unescaped(node.value)


def _term(node: tree.Term, *, is_whole: bool) -> Term:
    if isinstance(node, tree.Regex):
        pattern = node.value[1:-1]
        return Pattern(f"^(?s:{pattern})$" if is_whole else rf"(?i)\b{{start-half}}(?:{pattern})\b{{end-half}}")
    text, wildcards = _text(node)
    if text and not is_whole:
        return Token(text, ignore_case=True, wildcards=wildcards)
    parts = ({"*": ".*", "?": "."}[one] if n in wildcards else pl.escape_regex(one) for n, one in enumerate(text))
    is_indexed = not wildcards and not _NUMBER.fullmatch(text)  # JSON may spell a number otherwise
    return Pattern(f"^(?s:{''.join(parts)})$", whole_words(text) if is_indexed else "")


def _ends(node: tree.Item) -> tuple[str | None, str | None, bool, bool]:
    def text(end: tree.Term) -> str | None:
        return None if end.value == "*" else _text(end)[0]

    if isinstance(node, tree.Range):
        return text(node.low), text(node.high), node.include_low, node.include_high
    if isinstance(node, tree.From):
        return text(node.a), None, node.include, True
    return None, text(node.a), True, node.include


def _range(node: tree.Item) -> Term:
    low, high, includes_low, includes_high = _ends(node)
    if not (given := [end for end in (low, high) if end is not None]):
        return Exists()
    bounds: tuple[Bound | None, Bound | None] = low, high
    if all(map(_NUMBER.fullmatch, given)):
        bounds = None if low is None else Decimal(low), None if high is None else Decimal(high)
    elif any(re.match(r"\d{4}-\d\d-\d\d|now\b", end) for end in given):
        bounds = _time(low, is_start=includes_low), _time(high, is_start=not includes_high)
    return Range(*bounds, includes_low, includes_high)


def _time(text: str | None, *, is_start: bool) -> datetime | None:
    """The start or the end of a day or an hour, or a time itself."""
    if text is None:
        return None
    if text.startswith("now"):
        return datetime.now(UTC) - (parse_duration(text.removeprefix("now-")) if text != "now" else timedelta())
    hours, period = HourRange.between(text, text), parse_period(text)
    return hours.since or (period.hours[0].start if is_start else period.hours[-1].end - timedelta(microseconds=1))


def _severities(node: tree.Item) -> Term:
    low, high, includes_low, includes_high = _ends(node)
    if unknown := [end for end in (low, high) if end is not None and end.lower() not in SEVERITY_OF]:
        raise UsageError(f"{unknown[0]!r} has no rank. Use one of {', '.join(SEVERITIES)}.")
    first = SEVERITIES.index(SEVERITY_OF[low.lower()]) + (not includes_low) if low else 0
    end = SEVERITIES.index(SEVERITY_OF[high.lower()]) + includes_high if high else len(SEVERITIES)
    return Pattern(f"^({'|'.join(SEVERITIES[first:end])})$")
