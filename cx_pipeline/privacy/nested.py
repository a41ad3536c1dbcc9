"""Takes apart the JSON inside a text, so that its members can be dropped and its values changed.

It is no parser: the JSON may be cut off at either end, stand among other words, or repeat a key. Whatever is not
changed stays as it was written.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from cx_pipeline.fields.patterns import Patterns, State
from cx_pipeline.plain_text import json_unescaped

JSON_START = r'\{(?:\s|\\+[nrt])*\\*"|\[\s*\\*["{]|,\s*"[^"\\]{1,100}"\s*:'

_START = re.compile(JSON_START)
_STRING_BODY = r'(?:[^"\\]++|\\.?)*+'
_ESCAPED_JSON = re.compile(rf"[{{\[][\s{{\[]*+(?=\\){_STRING_BODY}", re.DOTALL)
_TOKEN = re.compile(
    rf"""(?P<open>[{{\[]) | (?P<close>[}}\]]) | (?P<comma>,) | (?P<space>\s+)
    | "(?P<string>{_STRING_BODY})(?P<quote>"?)(?P<colon>\s*:)? | (?P<word>[\w.+-]++)(?=\s*+(?:[,}}\]]|$))""",
    re.VERBOSE | re.DOTALL,
)
_WITHOUT_VALUE = ("true", "false", "null")
_WRAPPERS = ("stringValue", "intValue")  # OpenTelemetry's
_MOST_LAYERS = 8  # of JSON inside a string


@dataclass(slots=True)
class Leaf:
    """Plain text, for the caller to change."""

    text: str
    key: str


class _Quoted(NamedTuple):
    """A string or a number of the JSON."""

    written: str
    decoded: str
    parts: list["_Part"]
    quotes: tuple[str, str] = ('"', '"')


_Part = str | Leaf | _Quoted


@dataclass
class Nested:
    """The first `drops` of the patterns drop what they match, and the others hash it."""

    patterns: Patterns
    drops: int
    hashed: Callable[[str, bool], str]
    """Takes a value's text, and whether it is a string."""
    leaves: list[Leaf] = field(default_factory=list)
    matched: set[int] = field(default_factory=set)
    """The patterns that have changed something."""

    def read(self, text: str, state: State, key: str, *, is_array: bool) -> Callable[[], str]:
        """Returns what writes the text again, with the leaves as they are by then."""
        parts: list[_Part] = []
        if is_array:
            self._read_json(text, 0, state, key, parts, 0)
        else:
            parts = self._read_text(text, state, key, 0)
        return lambda: _written(parts)

    def _read_text(self, text: str, state: State, key: str, layers: int) -> list[_Part]:
        parts: list[_Part] = []
        done = 0
        while layers < _MOST_LAYERS and (start := _START.search(text, done)):
            parts.append(self._leaf(text[done : start.start()], key))
            if escaped := _ESCAPED_JSON.match(text, start.start()):
                decoded, done = json_unescaped(escaped[0]), escaped.end()
                parts.append(_Quoted(escaped[0], decoded, self._read_text(decoded, state, key, layers + 1), ("", "")))
            else:
                done = self._read_json(text, start.start(), state, key, parts, layers)
        return [*parts, self._leaf(text[done:], key)]

    def _read_json(self, text: str, at: int, state: State, key: str, parts: list[_Part], layers: int) -> int:
        """Returns where it ends, or where the text stops being JSON."""
        outer = [(state, key)] if text[at] == "," else []  # its start was cut off
        pair_name = None
        while token := _TOKEN.match(text, at):
            at = token.end()
            if token["colon"] and outer:
                name = json_unescaped(token["string"])
                state, key = self.patterns.step(outer[-1][0], name), name
                if pair_name and name.lower() == "value":  # it stands for a member of that name
                    state, key = state | self.patterns.step(outer[-1][0], pair_name), pair_name
                elif name in _WRAPPERS:
                    key = outer[-1][1]
                pair_name = None
                if (rule := self.patterns.first_match(state)) is not None and rule < self.drops:
                    self.matched.add(rule)
                    at = _skip_member(text, at, parts)
                else:
                    parts += _Quoted(f'"{token["string"]}"', name, [self._leaf(name, "")]), token["colon"]
            elif token["string"] is not None or (token["word"] and token["word"] not in _WITHOUT_VALUE):
                parts.append(value := self._value(token, state, key, layers))
                pair_name = value.decoded if key.lower() in ("key", "name") else None
            else:
                parts.append(token[0])
                if token["open"]:
                    outer.append((state, key))
                elif token["close"] and len(outer) == 1:
                    break
                elif token["close"] or token["comma"]:
                    state, key = outer.pop() if token["close"] else outer[-1]
        return at

    def _value(self, token: re.Match[str], state: State, key: str, layers: int) -> _Quoted:
        text = token["word"] or json_unescaped(token["string"])
        quotes = '"', '"' if token["word"] else token["quote"]
        if (rule := self.patterns.first_match(state)) is None:
            return _Quoted(token[0], text, self._read_text(text, state, key, layers + 1), quotes)
        if (hashed := self.hashed(text, not token["word"])) != text:
            self.matched.add(rule)
        return _Quoted(token[0], text, [hashed], quotes)

    def _leaf(self, text: str, key: str) -> _Part:
        if not text:
            return text
        self.leaves.append(Leaf(text, key))
        return self.leaves[-1]


def _skip_member(text: str, at: int, parts: list[_Part]) -> int:
    """From behind its key. One comma goes with it."""
    depth = 0
    while at < len(text):
        token = _TOKEN.match(text, at)
        if token and not depth and token["comma"]:
            return token.end()
        if token and not depth and token["close"]:
            break
        depth += bool(token and token["open"]) - bool(token and token["close"])
        at = token.end() if token else at + 1
    while parts and isinstance(parts[-1], str) and not parts[-1].strip(", \t\r\n"):
        parts.pop()
    return at


def _written(parts: list[_Part]) -> str:
    return "".join(
        part if isinstance(part, str) else part.text if isinstance(part, Leaf) else _quoted(part) for part in parts
    )


def _quoted(part: _Quoted) -> str:
    text = _written(part.parts)
    return part.written if text == part.decoded else json.dumps(text, ensure_ascii=False)[1:-1].join(part.quotes)
