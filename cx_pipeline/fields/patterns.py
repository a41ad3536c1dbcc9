"""Matches paths against patterns with wildcards, a key at a time. Arrays add no step to a path."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce

from cx_pipeline.fields.fixed_columns import ENVELOPE
from cx_pipeline.fields.paths import ANY_DEPTH, ANY_KEY, Keys, parse_path

State = frozenset[tuple[int, int]]
"""The patterns that can still match, each with how many of its keys have. It is empty when none can."""


class Patterns:
    def __init__(self, patterns: Sequence[Keys]) -> None:
        self._patterns = list(map(_with_fixed_name, patterns))
        self._start = self._with_skips((number, 0) for number in range(len(patterns)))
        self.step = lru_cache(maxsize=16_384)(self._step)
        self.first_match = lru_cache(maxsize=1024)(self._first_match)

    def at(self, path: str) -> State:
        return reduce(self.step, _with_fixed_name(parse_path(path)), self._start) if self._start else self._start

    def _first_match(self, state: State) -> int | None:
        return min((number for number, done in state if done == len(self._patterns[number])), default=None)

    def _step(self, state: State, key: str) -> State:
        return self._with_skips(
            (number, done + (wanted != ANY_DEPTH))
            for number, done in state
            for wanted in self._patterns[number][done : done + 1]
            if wanted in (key, ANY_KEY, ANY_DEPTH)
        )

    def _with_skips(self, places: Iterable[tuple[int, int]]) -> State:
        """ANY_DEPTH may stand for no key at all."""
        found = set()
        for number, done in places:
            found.add((number, done))
            while self._patterns[number][done : done + 1] == (ANY_DEPTH,):
                found.add((number, done := done + 1))
        return frozenset(found)


def _with_fixed_name(keys: Keys) -> Keys:
    """The key of a fixed column may be in any letter case."""
    is_fixed = len(keys) > 1 and keys[1].lower() in ENVELOPE.get(keys[0], ())
    return (keys[0], keys[1].lower(), *keys[2:]) if is_fixed else keys
