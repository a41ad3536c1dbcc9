"""Tests whether a value holds a whole token, which may have wildcards."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise

import polars as pl

from cx_pipeline.derived.search_index import whole_words
from cx_pipeline.errors import UsageError
from cx_pipeline.fields.escapes import ANY_ESCAPE, any_spelling, marks_of_hiding, readings
from cx_pipeline.fields.kinds import EXACT_IN_DOUBLE, LONG_RANGE, holds_text
from cx_pipeline.fields.timestamps import read_timestamps
from cx_pipeline.query.search.terms import Term, as_text, nowhere

_LONGEST_TOKEN = 1000
_LONGEST_SPELT = 40  # characters; a pattern for every spelling of more would be slow to compile
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?P<fraction>(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)")
_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:.*")
# Scripts without spaces put their letters right beside an id.
_EDGE = r"[\W\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"
_COLOUR = r"\x1b\[[0-9;]*m"  # a terminal's colour code ends in a letter


_WILDCARDS = {"*": r'[^\s"]*', "?": r'[^\s"]'}


class Token(Term):
    def __init__(self, text: str, *, ignore_case: bool = False, wildcards: Sequence[int] = ()) -> None:
        """`wildcards` are the places in the text of each `*` and `?` that is one."""
        if not text.strip() or len(text) > _LONGEST_TOKEN or not text.isprintable():
            raise UsageError(f"Give one line of up to {_LONGEST_TOKEN:,} characters to find, such as an id or address.")
        cuts = [-1, *wildcards, len(text)]
        pieces = [text[start + 1 : end] for start, end in pairwise(cuts)]
        longest, last = max(pieces, key=len), len(pieces) - 1
        self.words = " ".join(
            whole_words(piece, open_start=n > 0, open_end=n < last) for n, piece in enumerate(pieces)
        ).strip()
        self._length = len(longest)
        self._text, self._pieces = text.lower() if ignore_case else text, pieces
        flags = "(?i)" if ignore_case else ""
        self._anywhere = f"(?:{flags}{pl.escape_regex(longest)})"
        self._marks = marks_of_hiding(text)
        self._spelt = any_spelling(longest[:_LONGEST_SPELT], ignore_case=ignore_case)
        first, final = (piece[at] if piece else "a" for piece, at in ((pieces[0], 0), (pieces[-1], -1)))
        before = "" if not pieces[0] and text[0] == "*" else _before(first)
        after = "" if not pieces[-1] and text[-1] == "*" else _after(final)
        inside = "".join(_WILDCARDS[one] if n in wildcards else pl.escape_regex(one) for n, one in enumerate(text))
        self._whole = f"{before}(?:{flags}{inside}){after}"
        self._hidden = self._spelt
        if not wildcards:  # an escaped colour code or an escape may come before the `m` or the dot
            self._hidden = rf"(?:{before}|{ANY_ESCAPE}|[m.]){self._spelt}{after if len(text) <= _LONGEST_SPELT else ''}"
        self._escapes = _json_escapes(text + text.swapcase())

    def reads(self, kind: str) -> bool:
        if holds_text(kind):
            return True
        if len(self._pieces) == 1:
            return self._as_kind(kind) is not None
        if kind == "boolean":
            return self._in_text(pl.Series(["true", "false"]), is_json=False).any()
        return kind != "timestamp" and not "".join(self._pieces).strip("-+.0123456789eE")

    def may_be_in(self, texts: pl.Series) -> pl.Series:
        possible = texts.str.contains(self._anywhere).fill_null(False)
        if len(marked := texts.str.contains(self._marks).arg_true()):
            possible.scatter(marked, texts[marked].str.contains(self._spelt) | possible[marked])
        return possible

    def _in_scalars(self, values: pl.Series, kind: str) -> pl.Series:
        if not self.reads(kind):
            return nowhere(len(values))
        if kind == "string" or len(self._pieces) > 1:
            return self._in_text(as_text(values, kind), is_json=False)
        return values == self._as_kind(kind)

    def _in_json(self, texts: pl.Series) -> pl.Series:
        return self._in_text(texts, is_json=True)

    def _in_paths(self, paths: pl.Series) -> pl.Series:
        return self.in_lists(paths, "json")

    def _in_text(self, values: pl.Series, *, is_json: bool) -> pl.Series:
        """Each test is slower than the one before it, and sees only what that one left open."""
        if not (values.str.len_bytes() >= self._length).any():
            return nowhere(len(values))
        if not (possible := self.may_be_in(values)).any():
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
