"""Sets of characters as integers: bit n stands for code point n, and `~` gives the complement.

Both engines get each set spelled out, so neither one's idea of `\\w` or of letter case matters.
"""

import sys
from functools import cache, lru_cache, reduce
from operator import or_

import regex

CharSet = int
NOTHING: CharSet = 0
ANYTHING: CharSet = ~NOTHING


def of(characters: str) -> CharSet:
    return reduce(or_, (1 << ord(character) for character in characters), NOTHING)


def between(first: str, last: str) -> CharSet:
    return (2 << ord(last)) - (1 << ord(first))


def only_member(members: CharSet) -> str | None:
    return chr(members.bit_length() - 1) if members > 0 and members.bit_count() == 1 else None


NEWLINE = of("\n")
DIGIT = between("0", "9")
LETTER = between("a", "z") | between("A", "Z")
HEX_DIGIT = DIGIT | of("abcdefABCDEF")
WORD = LETTER | DIGIT | of("_")
SPACE = of(" \t\n\r\f\v")
_SURROGATES = between("\ud800", "\udfff")


@cache
def _every_character() -> str:
    return "".join(map(chr, range(sys.maxunicode + 1)))


@lru_cache(maxsize=256)
def unicode_class(expression: str) -> CharSet:
    """The members of a class such as `\\p{Greek}` or `[[:alpha:]]`. Raises `regex.error` for an unknown name."""
    runs = regex.finditer(f"{expression}+", _every_character())
    return reduce(or_, (between(run[0][0], run[0][-1]) for run in runs), NOTHING)


@cache
def _case_pairs() -> list[CharSet]:
    cased = regex.findall(r"\p{Changes_When_Uppercased}", _every_character())
    return [of(lower + upper) for lower in cased if len(upper := lower.upper()) == 1 and upper.lower() == lower]


@lru_cache(maxsize=1024)
def in_either_case(members: CharSet) -> CharSet:
    return reduce(or_, (pair for pair in _case_pairs() if pair & members), members)


@lru_cache(maxsize=1024)
def spell(members: CharSet) -> str:
    """The set in a syntax that Polars and the `regex` module read alike."""
    negated = members < 0
    listed = (~members if negated else members) & ~_SURROGATES
    if not listed:
        return "(?s:.)" if negated else r"[^\s\S]"
    if not negated and only_member(listed):
        return _escape(listed.bit_length() - 1)
    runs = regex.finditer("1+", f"{listed:b}"[::-1])
    ranges = ("-".join(map(_escape, sorted({run.start(), run.end() - 1}))) for run in runs)
    return f"[{'^' * negated}{''.join(ranges)}]"


def _escape(code: int) -> str:
    if code < 128:
        return chr(code) if chr(code).isalnum() else f"\\x{code:02x}"
    return f"\\U{code:08x}"
