"""Reads the characters of one pattern text: literals, escapes and bracketed classes."""

import re
import sys
from typing import NoReturn

import regex

from cx_pipeline.errors import GrokError
from cx_pipeline.grok import charsets
from cx_pipeline.grok.charsets import CharSet

MAX_DEPTH = 40
_CONTROLS = {"a": "\a", "e": "\x1b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_SHORTHANDS = {"d": charsets.DIGIT, "w": charsets.WORD, "s": charsets.SPACE, "h": charsets.HEX_DIGIT}
_EXCERPT = 30


class Scanner:
    def __init__(self, text: str, origin: str) -> None:
        self.text = text
        self.position = 0
        self._origin = origin

    def sees(self, expression: str) -> re.Match[str] | None:
        return re.compile(expression, re.DOTALL | re.ASCII).match(self.text, self.position)

    def take(self, expression: str) -> re.Match[str] | None:
        if found := self.sees(expression):
            self.position = found.end()
        return found

    def fail(self, problem: str, position: int) -> NoReturn:
        excerpt = self.text[position : position + _EXCERPT]
        raise GrokError(f"In {self._origin}, at character {position + 1} (`{excerpt}`): {problem}")

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            self.fail(f"brackets and references nest more than {MAX_DEPTH} deep. Flatten them.", self.position)

    def characters(self, ignore_case: bool, depth: int = 0) -> CharSet:
        """The next literal, escape or class."""
        members = self._bracketed(ignore_case, depth + 1) if self.take(r"\[") else self._single()
        return charsets.in_either_case(members) if ignore_case and members > 0 else members

    def _bracketed(self, ignore_case: bool, depth: int) -> CharSet:
        self.check_depth(depth)
        start = self.position - 1
        negated = self.take(r"\^")
        required = charsets.ANYTHING
        members = charsets.of("]") if self.take(r"\]") else charsets.NOTHING
        while not self.take(r"\]"):
            if self.position == len(self.text):
                self.fail(r"this [ is never closed. Write \[ for the character itself.", start)
            if self.take(r"&&(?!\])"):
                required, members = required & members, charsets.NOTHING
            elif posix := self.take(r"\[:(\^?)([a-z]+):\]"):
                members |= self._named(f"[[:{posix[2]}:]]", bool(posix[1]), posix.start())
            elif self.sees(r"\[(?!\])"):  # a class within the class, except in the idiom [^[]
                members |= self.characters(ignore_case, depth)
            else:
                members |= charsets.in_either_case(self._range()) if ignore_case else self._range()
        return ~(members & required) if negated else members & required

    def _range(self) -> CharSet:
        start = self.position
        members = charsets.of("\b") if self.take(r"\\b") else self._single()
        first = charsets.only_member(members)
        if first is None or not self.take(r"-(?=[^\]\[])"):
            return members
        others = self._single()
        last = charsets.only_member(others)
        if last is None:
            return members | charsets.of("-") | others
        if last < first:
            self.fail(r"this range runs backwards. Write \- for a hyphen.", start)
        return charsets.between(first, last)

    def _single(self) -> CharSet:
        start = self.position
        if plain := self.take(r"([^\\])|\\([^A-Za-z0-9])"):
            return charsets.of(plain[1] or plain[2])
        if control := self.take(r"\\([aefnrtv])"):
            return charsets.of(_CONTROLS[control[1]])
        if shorthand := self.take(r"\\([dwshDWSH])"):
            members = _SHORTHANDS[shorthand[1].lower()]
            return ~members if shorthand[1].isupper() else members
        if named := self.take(r"\\([pP])(?:\{(\^?)([\w =-]+)\}|([A-Z]))"):
            return self._named(rf"\p{{{named[3] or named[4]}}}", (named[1] == "P") != bool(named[2]), start)
        if octal := self.take(r"\\(0[0-7]{0,2})"):
            return charsets.of(chr(int(octal[1], 8)))
        if letter := self.take(r"\\c([A-Za-z])"):
            return charsets.of(chr(ord(letter[1]) % 32))
        number = self.take(r"\\(?:x([\da-fA-F]{1,2})|u([\da-fA-F]{4})|[xu]\{([\da-fA-F]{1,6})\})")
        if not number or (code := int(number[1] or number[2] or number[3], 16)) > sys.maxunicode:
            self.fail(r"this escape is not supported. Write \\ for a backslash.", start)
        return charsets.of(chr(code))

    def _named(self, expression: str, negated: bool, start: int) -> CharSet:
        try:
            members = charsets.unicode_class(expression)
        except regex.error:
            self.fail(r"no class of characters has this name. Try [[:alpha:]], \p{L} or \p{Greek}.", start)
        return ~members if negated else members
