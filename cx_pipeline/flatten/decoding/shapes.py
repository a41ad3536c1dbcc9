"""Learns from sample documents the few narrow shapes that most documents have."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Self

from cx_pipeline.field_paths import Keys
from cx_pipeline.flatten.decoding.strict_json import Document
from cx_pipeline.flatten.fields import EMPTY_LIST, kind_of

# Kinds of a shape's members, beside those of fields.
OBJECT, NULL, NUMBER = "object", "null", "number"

Outline = tuple[tuple[Keys, str], ...]
"""Every member of one document, in order, with its kind."""

# Polars gives a regex 2 MB for its automaton, about 3,700 states, and runs a hundred times slower past that.
_MOST_STATES = 2600
_STATES_FOR_A_VALUE = 16
_MOST_LEVELS = 12
_MOST_SHAPES = 24
_FEWEST_SAMPLES = 3
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')


@dataclass(frozen=True)
class Shape:
    members: dict[Keys, str]
    """Each is optional. The keys start below the root."""
    follows: frozenset[tuple[Keys, Keys]]
    """Pairs of members that were seen one after the other in one object."""
    samples: int

    @classmethod
    def of(cls, outline: Outline, samples: int) -> Self:
        by_parent = sorted((keys for keys, _ in outline), key=lambda keys: keys[:-1])
        follows = frozenset((first, second) for first, second in pairwise(by_parent) if first[:-1] == second[:-1])
        return cls(dict(outline), follows, samples)

    @cached_property
    def order(self) -> list[Keys] | None:
        """One order of the members that all samples agree with, if there is one."""
        sorter: TopologicalSorter[Keys] = TopologicalSorter(dict.fromkeys(self.members, ()))
        for first, second in sorted(self.follows):
            sorter.add(second, first)
        try:
            return list(sorter.static_order())
        except CycleError:
            return None

    def children(self, parent: Keys) -> list[Keys]:
        return [keys for keys in self.order or self.members if keys[:-1] == parent]

    def merged(self, other: "Shape", mix_numbers: bool) -> "Shape | None":
        members = dict(self.members)
        for keys, kind in other.members.items():
            if (known := members.setdefault(keys, kind)) != kind:
                if (common := _common_kind(known, kind)) is None or (common == NUMBER and not mix_numbers):
                    return None
                members[keys] = common
        if len(members) > len(self.members) and not _is_narrow(members):
            return None
        return Shape(members, self.follows | other.follows, self.samples + other.samples)


def outline_of(document: Document) -> Outline | None:
    """None for a document that only the row parser can take."""
    outline = tuple(_walk(document, ()))
    vectorisable = _is_narrow([keys for keys, _ in outline]) and all(kind != "json" for _, kind in outline)
    return outline if vectorisable and not _NEEDS_ESCAPE.search("".join(keys[-1] for keys, _ in outline)) else None


def learn_shapes(outlines: Counter[Outline], mix_numbers: bool) -> list[Shape]:
    """The commonest shapes first. With `mix_numbers`, one member may hold both whole numbers and fractions."""
    families: list[Shape] = []
    for outline, samples in outlines.most_common():
        _join_family(families, Shape.of(outline, samples), mix_numbers)
    packed: list[Shape] = []
    for family in sorted(families, key=lambda shape: -shape.samples):
        _pack(packed, family, mix_numbers)
    return [shape for shape in packed if shape.samples >= _FEWEST_SAMPLES][:_MOST_SHAPES]


def _join_family(families: list[Shape], shape: Shape, mix_numbers: bool) -> None:
    shared = [len(shape.members.keys() & family.members.keys()) for family in families]
    for index in sorted(range(len(families)), key=lambda index: -shared[index])[:3]:
        if shared[index] * 2 >= len(shape.members) and (merged := families[index].merged(shape, mix_numbers)):
            families[index] = merged
            return
    families.append(shape)


def _pack(packed: list[Shape], family: Shape, mix_numbers: bool) -> None:
    """Each shape costs a pass over the rows left, so unrelated families share one while it stays narrow."""
    for index, shape in enumerate(packed):
        merged = shape.merged(family, mix_numbers)
        if merged and (merged.order or not shape.order):
            packed[index] = merged
            return
    packed.append(family)


def _walk(document: Document, parent: Keys) -> Iterator[tuple[Keys, str]]:
    for key, value in document.items():
        keys = (*parent, key)
        if type(value) is dict:
            yield keys, OBJECT
            yield from _walk(value, keys)
        else:
            yield keys, NULL if value is None else kind_of(value)


def _is_narrow(members: Iterable[Keys]) -> bool:
    states = 0
    for keys in members:
        states += len(keys[-1].encode()) + _STATES_FOR_A_VALUE
        if states > _MOST_STATES or len(keys) > _MOST_LEVELS:
            return False
    return True


def _common_kind(first: str, second: str) -> str | None:
    for vague, precise in (first, second), (second, first):
        if vague == NULL or (vague == EMPTY_LIST and precise.startswith("list")):
            return precise
    return NUMBER if {first, second} <= {"long", "double", NUMBER} else None
