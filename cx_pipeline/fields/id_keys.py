"""Tells keys that are data, such as ids, from keys that name a field. Ids would use up the columns."""

import re
from collections import defaultdict
from collections.abc import Iterable

from cx_pipeline.fields.paths import Keys, format_path, parse_path

_ID = re.compile(
    r"""
      .* [0-9a-f]{8} (-[0-9a-f]{4}){3} -[0-9a-f]{12} .*   # a UUID
    | (.*[^0-9a-z])? (?=[a-f]*[0-9]) [0-9a-f]{12,}        # a hash
    | (.*[^0-9])? [0-9]{6,}                               # a serial number
    | [0-9]{1,3} (\.[0-9]{1,3}){3} (:[0-9]+)?             # an address
    | [0-9]{4}-[0-9]{2}-[0-9]{2} .*                       # a date
    | [^@\s]+ @ [^@\s]+ \. [a-z]{2,}                      # an e-mail address
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LONGEST_ID = 200
# How many events must each bring a new key before an object counts as keyed by ids.
_FEWEST_IF_RARE = 50
_FEWEST_IF_COMMON = 400
_RARE_USES = 3


def looks_like_id(key: str) -> bool:
    return len(key) <= _LONGEST_ID and _ID.fullmatch(key) is not None


def object_above_id(path: str) -> str | None:
    """The object that holds the path's first key that is an id."""
    keys = parse_path(path)
    return next((format_path(keys[:depth]) for depth in range(1, len(keys)) if looks_like_id(keys[depth])), None)


def objects_keyed_by_ids(paths: Iterable[tuple[str, int, int]]) -> set[str]:
    """Objects whose keys behave like ids: event after event brings one that was never seen before.

    Takes one application's paths, each with its number of values and a number for the first event that held it.
    """
    found = set()
    for parent, members in _members(paths).items():
        events_with_new_keys = len({first for _, first in members.values()})
        mostly_rare = sum(uses <= _RARE_USES for uses, _ in members.values()) * 2 > len(members)
        fewest = _FEWEST_IF_RARE if mostly_rare else _FEWEST_IF_COMMON
        if len(parent) > 1 and events_with_new_keys >= fewest and events_with_new_keys * 2 > len(members):
            found.add(format_path(parent))
    return found


def one_off_keys(paths: Iterable[tuple[str, int, int]]) -> set[Keys]:
    """Keys that come once and are not seen again, beside an object's regular ones, if many events bring such a key."""
    found: set[Keys] = set()
    for parent, members in _members(paths).items():
        rare = {key: first for key, (uses, first) in members.items() if uses <= _RARE_USES}
        if len(set(rare.values())) >= _FEWEST_IF_RARE:
            found.update((*parent, key) for key in rare)
    return found


def _members(paths: Iterable[tuple[str, int, int]]) -> dict[Keys, dict[str, tuple[int, int]]]:
    """For each object, each key's uses and first event."""
    children: dict[Keys, dict[str, tuple[int, int]]] = defaultdict(dict)
    for path, uses, first_event in paths:
        keys = parse_path(path)
        for depth in range(1, len(keys)):
            known_uses, known_first = children[keys[:depth]].get(keys[depth], (0, first_event))
            children[keys[:depth]][keys[depth]] = max(uses, known_uses), min(first_event, known_first)
    return children
