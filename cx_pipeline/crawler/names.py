"""Names that Athena accepts, for folders, headers and keys."""

import hashlib
import re
from collections.abc import Iterable

from cx_pipeline.catalog.shapes import PLAIN_NAME, Fields, Shape, spell

LONGEST_NAME = 128
_LONGEST_TYPE = 131_072


def plain_name(text: str) -> str:
    """`Unit price (EUR)` is `unit_price_eur`. Text with no ASCII letter or digit gets a name from its hash."""
    lowered = text.strip().lower()
    if PLAIN_NAME.fullmatch(lowered):
        return lowered
    return re.sub(r"[^a-z0-9]+", "_", lowered).strip("_")[:LONGEST_NAME] or f"col_{_digest(text)}"


def unique_name(name: str, source: str, taken: set[str]) -> str:
    """Takes the name, or else the name with a hash of `source`, which is the same in every crawl."""
    while name in taken:
        name = f"{name[:LONGEST_NAME]}_{_digest(source)}"
    taken.add(name)
    return name


def numbered_names(texts: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """A repeated name gets `_2`, and a missing one is `col` and its position from 0."""
    reserved = set(taken)
    names = []
    for position, text in enumerate(texts):
        stem = name = plain_name(text) if text.strip() else f"col{position}"
        repeats = 1
        while name in reserved:
            repeats += 1
            name = f"{stem}_{repeats}"
        reserved.add(name)
        names.append(name)
    return names


def renamed_keys(fields: Fields) -> tuple[Fields, dict[str, str]]:
    """The fields with plain names at every depth, and the key that each new name stands for."""
    keys = _keys(fields)
    taken = {key for key in keys if PLAIN_NAME.fullmatch(key)}
    names = {key: unique_name(plain_name(key), key, taken) for key in sorted(keys - taken)}

    def renamed(shape: Shape) -> Shape:
        if isinstance(shape, dict):
            return {names.get(key, key): renamed(member) for key, member in shape.items()}
        return [renamed(shape[0])] if isinstance(shape, list) else shape

    columns = {names.get(key, key): renamed(shape) for key, shape in fields.items()}
    fitting = {name: shape if len(spell(shape)) <= _LONGEST_TYPE else "string" for name, shape in columns.items()}
    return fitting, {name: key for key, name in names.items()}


def _keys(shape: Shape) -> set[str]:
    if isinstance(shape, dict):
        return set(shape).union(*map(_keys, shape.values()))
    return _keys(shape[0]) if isinstance(shape, list) else set()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
