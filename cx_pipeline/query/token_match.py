"""Tests whether a value holds a whole token, for each way that `events` stores values."""

import json
import re

import polars as pl

from cx_pipeline.errors import UsageError
from cx_pipeline.fields.kinds import EXACT_IN_DOUBLE, LONG_RANGE
from cx_pipeline.fields.paths import ROOTS
from cx_pipeline.fields.timestamps import read_timestamps
from cx_pipeline.query.escapes import ANY_ESCAPE, any_spelling, marks_of_hiding, readings

_LONGEST_TOKEN = 1000
_LONGEST_SPELT = 40  # characters; a pattern for every spelling of more would be slow to compile
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?P<fraction>(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)")
_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:.*")
# Scripts without spaces put their letters right beside an id.
_EDGE = r"[\W\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"
_COLOUR = r"\x1b\[[0-9;]*m"  # a terminal's colour code ends in a letter


class Token:
    def __init__(self, text: str, *, ignore_case: bool = False) -> None:
        if not text.strip() or len(text) > _LONGEST_TOKEN or not text.isprintable():
            raise UsageError(f"Give one line of up to {_LONGEST_TOKEN:,} characters to find, such as an id or address.")
        self._length = len(text)
        self._text = text.lower() if ignore_case else text
        flags = "(?i)" if ignore_case else ""
        self._anywhere = f"(?:{flags}{pl.escape_regex(text)})"
        self._marks = marks_of_hiding(text)
        self._spelt = any_spelling(text[:_LONGEST_SPELT], ignore_case=ignore_case)
        self._whole = f"{_before(text[0])}{self._anywhere}{_after(text[-1])}"
        self._hidden = (
            rf"(?:{_before(text[0])}|{ANY_ESCAPE}|[m.])"  # an escaped colour code or an escape may come before those
            + self._spelt
            + (_after(text[-1]) if len(text) <= _LONGEST_SPELT else "")
        )
        self._escapes = _json_escapes(text + text.swapcase())

    def in_column(self, values: pl.Series, kind: str) -> pl.Series:
        """`kind` is a field's, or the name of the column `timestamp`, `overflow` or `raw_data`."""
        if kind.startswith("list<"):
            return self._in_lists(values, kind.removeprefix("list<").removesuffix(">"))
        if kind == "overflow":  # an id can be a key
            paths = values.map.keys().list.eval(pl.element().str.replace(f"^({'|'.join(ROOTS)})", ""))
            return self._in_lists(paths, "json") | self._in_lists(values.map.values(), "json")
        if kind in ("string", "json", "raw_data"):
            return self._in_text(values, is_json=kind == "json")
        wanted = self._as_kind(kind)
        return _nowhere(values) if wanted is None else (values == wanted).fill_null(False)

    def _in_text(self, values: pl.Series, *, is_json: bool) -> pl.Series:
        """Each test is slower than the one before it, and sees only what that one left open."""
        if not (values.str.len_bytes() >= self._length).any():
            return _nowhere(values)
        possible = values.str.contains(self._anywhere).fill_null(False)
        if len(marked := values.str.contains(self._marks).arg_true()):
            possible.scatter(marked, values[marked].str.contains(self._spelt))
        if not possible.any():
            return possible
        texts = values.filter(possible)
        if is_json:  # its own escapes are no part of the text: `\nabc` does not hold `nabc`
            texts = texts.str.replace_many(self._escapes)
        found = texts.str.contains(self._whole)
        hidden = (~found & texts.str.contains(self._hidden)).arg_true()
        if len(hidden := hidden.filter(texts[hidden].str.contains(self._marks))):
            found.scatter(hidden, self._once_decoded(texts[hidden]))
        return possible.scatter(possible.arg_true(), found)

    def _once_decoded(self, texts: pl.Series) -> pl.Series:
        # No token holds a line break, so none can span two readings.
        distinct = texts.unique()
        decoded = pl.Series(["\n".join(readings(text)) for text in distinct], dtype=pl.String)
        return texts.is_in(distinct.filter(decoded.str.contains(self._whole)).implode())

    def _in_lists(self, lists: pl.Series, kind: str) -> pl.Series:
        items = lists.to_frame("item").with_row_index().drop_nulls().explode("item")
        rows = items["index"].filter(self.in_column(items["item"], kind))
        return _nowhere(lists).scatter(rows.unique(maintain_order=True), True)

    def _as_kind(self, kind: str) -> object:
        """The token as a value of that kind; None when it spells none."""
        if kind == "boolean":
            return {"true": True, "false": False}.get(self._text)
        if kind == "timestamp":
            text = self._text.upper()
            return read_timestamps(pl.Series([text]).to_arrow())[0] if _TIME.fullmatch(text) else None
        if not (number := _NUMBER.fullmatch(self._text)):
            return None
        if number["fraction"]:
            return float(self._text) if kind == "double" else None
        whole = int(self._text)
        if kind == "long":
            return whole if whole in LONG_RANGE else None
        return float(whole) if abs(whole) <= EXACT_IN_DOUBLE else None


def _nowhere(values: pl.Series) -> pl.Series:
    return pl.Series([False]).new_from_index(0, len(values))


def _needs_edge(character: str) -> bool:
    return not pl.Series([character]).str.contains(_EDGE)[0]


def _before(first: str) -> str:
    """A dot between two digits joins them: `10.1.1` is no token of `10.1.1.4`, nor `25` of `1.25`."""
    if first.isdigit():
        return rf"(?:^|[{_EDGE}--\.]|(?:^|\D)\.|{_COLOUR})"
    return f"(?:^|{_EDGE}|{_COLOUR})" if _needs_edge(first) else ""


def _after(last: str) -> str:
    if last.isdigit():
        return rf"(?:$|[{_EDGE}--\.]|\.(?:$|\D))"
    return f"(?:$|{_EDGE})" if _needs_edge(last) else ""


def _json_escapes(text: str) -> dict[str, str]:
    """The escapes that could hide the text or its edges, and what each stands for."""
    characters = {*text, *map(chr, range(32)), *"\"\\<>&'="}
    escapes = {"\\/": "/"} | {json.dumps(character)[1:-1]: character for character in characters}
    for character in characters:
        for digits in ("04x", "04X") if ord(character) <= 0xFFFF else ():
            escapes[f"\\u{ord(character):{digits}}"] = character
    return {escape: character for escape, character in escapes.items() if escape != character}
