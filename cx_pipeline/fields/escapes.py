"""The ways in which JSON escapes and percent-encoding hide text, also one inside the other."""

import re
from urllib.parse import unquote

import polars as pl

from cx_pipeline.plain_text import json_unescaped

_DEEPEST = 4
_WORD = re.compile(r'[^\s"]+')
_SIGN_OF_A_FORM = re.compile("=|%[0-9a-fA-F]{2}")

# The first character of an escape may be escaped in its turn.
_BACKSLASH = r"(?:\\(?:u005[cC])?|%(?:25)*5[cC])+"
_PERCENT = r"(?:%|\\+u0025)(?:25)*"
ANY_ESCAPE = rf"{_BACKSLASH}(?:[bfnrt]|u[0-9a-fA-F]{{4}})|{_PERCENT}[0-9a-fA-F]{{2}}"


def readings(text: str) -> set[str]:
    """The text after each number of rounds of either decoding. Nothing says how often it was encoded."""
    found = {text}
    # Before any other decoding, so that `%2B` stays a plus.
    latest = {text, _WORD.sub(_plus_as_space, text)} if "+" in text else {text}
    for _ in range(_DEEPEST):
        found |= latest
        latest = {decode(reading) for reading in latest for decode in (json_unescaped, unquote)} - found
    return found | latest


def _plus_as_space(word: re.Match[str]) -> str:
    """`q=a+b` is from a URL or a form, and `1+2` is not."""
    return word[0].replace("+", " ") if _SIGN_OF_A_FORM.search(word[0]) else word[0]


def marks_of_hiding(text: str) -> str:
    """A pattern for the characters without which no text can hide this one. It is as quick as a pattern gets."""
    return r"[%\\+]" if " " in text else r"[%\\]"


def any_spelling(text: str, *, ignore_case: bool) -> str:
    """A pattern for the text with any of its characters escaped."""

    def spellings(character: str) -> str:
        cases = {character, character.lower(), character.upper(), character.title()} if ignore_case else {character}
        escapes = (escape for case in sorted(cases) for escape in _escapes_of(case))
        either = "|".join([pl.escape_regex(character), *escapes, *([r"\+"] if character == " " else [])])
        return f"(?:{_BACKSLASH})?(?:{either})" if character in '"\\/' else f"(?:{either})"

    return f"(?{'i' if ignore_case else ''}:{''.join(map(spellings, text))})"


def _escapes_of(character: str) -> tuple[str, str]:
    units = character.encode("utf-16-be").hex(" ", 2).split()
    return (
        "".join(f"{_BACKSLASH}u(?i:{unit})" for unit in units),
        "".join(f"{_PERCENT}(?i:{byte:02x})" for byte in character.encode()),
    )
