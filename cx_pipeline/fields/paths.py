"""The one spelling of a field's place in an event: `data.kubernetes.labels["app.kubernetes.io/name"]`."""

import json
import re
from functools import lru_cache

from cx_pipeline.errors import UsageError

ROOTS = ("data", "labels", "metadata")
Keys = tuple[str, ...]
"""A root, then the keys below it."""

PLAIN_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_STEP = re.compile(rf'\.({PLAIN_KEY.pattern})|\[("(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{{4}})*")\]')
_STEP_OR_WILDCARD = re.compile(rf"{_STEP.pattern}|\.\*\*?")

ANY_KEY, ANY_DEPTH = "\ud800*", "\ud800**"  # no decoded key has half a surrogate pair
_WILDCARDS = {".*": ANY_KEY, ".**": ANY_DEPTH}


@lru_cache(maxsize=16_384)
def step(key: str) -> str:
    return f".{key}" if PLAIN_KEY.fullmatch(key) else f"[{json.dumps(key, ensure_ascii=False)}]"


def format_path(keys: Keys) -> str:
    return keys[0] + "".join(map(step, keys[1:]))


@lru_cache(maxsize=16_384)
def parse_path(path: str) -> Keys:
    return _parsed(path, _STEP)


def parse_pattern(pattern: str) -> Keys:
    """A path in which `*` is ANY_KEY and `**` is ANY_DEPTH."""
    return _parsed(pattern, _STEP_OR_WILDCARD)


def _parsed(path: str, steps: re.Pattern[str]) -> Keys:
    root = next((root for root in ROOTS if path.startswith(root)), "")
    keys, position = [root], len(root)
    while root and (match := steps.match(path, position)):
        keys.append(_WILDCARDS.get(match[0]) or match[1] or json.loads(match[2]))
        position = match.end()
    if not root or position < len(path):
        raise UsageError(
            f"{path!r} is not a field path (see character {position + 1}). Start with data, labels or metadata, "
            'then write each key as .name or ["any key"].'
        )
    return tuple(keys)


def normalise_path(path: str) -> str:
    """The stored spelling of a path that a user typed: `data["a"]` is `data.a`."""
    return format_path(parse_path(path))


def is_within(path: str, ancestor: str) -> bool:
    """True for `ancestor` itself and for every path below it."""
    return path.startswith(ancestor) and path[len(ancestor) : len(ancestor) + 1] in ("", ".", "[")
