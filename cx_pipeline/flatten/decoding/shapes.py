"""Learns from sample documents the few narrow shapes that most documents have."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from cx_pipeline.fields.kinds import EMPTY_LIST, kind_of
from cx_pipeline.fields.paths import Keys
from cx_pipeline.flatten.decoding.strict_json import Document

# Kinds of a shape's members, beside those of fields.
OBJECT, NULL, NUMBER = "object", "null", "number"

Outline = frozenset[tuple[Keys, str]]
"""Every member of one document, with its kind."""

# Polars gives a regex 2 MB for its automaton, about 3,700 states, and runs a hundred times slower past that.
_MOST_STATES = 2600
_STATES_FOR_A_VALUE = 16
_MOST_MEMBERS = 1024
_MOST_LEVELS = 12
_MOST_SHAPES = 24
_FEWEST_SAMPLES = 3


@dataclass(frozen=True)
class Shape:
    members: dict[Keys, str]
    """Each is optional, and they may come in any order. The keys start below the root."""
    samples: int

    @cached_property
    def can_be_guarded(self) -> bool:
        return sum(len(keys[-1].encode()) + _STATES_FOR_A_VALUE for keys in self.members) <= _MOST_STATES

    def children(self, parent: Keys) -> list[Keys]:
        return sorted(keys for keys in self.members if keys[:-1] == parent)

    def merged(self, other: "Shape", mix_numbers: bool) -> "Shape | None":
        """None when the two give a member different kinds, or would grow too wide."""
        members = dict(self.members)
        for keys, kind in other.members.items():
            if (known := members.setdefault(keys, kind)) != kind:
                if (common := _common_kind(known, kind)) is None or (common == NUMBER and not mix_numbers):
                    return None
                members[keys] = common
        merged = Shape(members, self.samples + other.samples)
        if len(members) == len(self.members) or merged.can_be_guarded:
            return merged
        return None if self.can_be_guarded or other.can_be_guarded or len(members) > _MOST_MEMBERS else merged


def outline_of(document: Document) -> Outline | None:
    """None for a document that only the row parser can take."""
    outline = frozenset(_walk(document, ()))
    fits = all(kind != "json" and len(keys) <= _MOST_LEVELS and "\0" not in keys[-1] for keys, kind in outline)
    return outline if fits and len(outline) <= _MOST_MEMBERS else None


def learn_shapes(outlines: Counter[Outline], mix_numbers: bool) -> list[Shape]:
    """The commonest shapes first. With `mix_numbers`, one member may hold both whole numbers and fractions."""
    families: list[Shape] = []
    for outline, samples in outlines.most_common():
        shape = Shape(dict(outline), samples)
        shared = [len(shape.members.keys() & family.members.keys()) for family in families]
        kin = sorted((n for n in range(len(families)) if shared[n] * 2 >= len(outline)), key=lambda n: -shared[n])
        _merge_into(families, kin[:3], shape, mix_numbers)
    # Each shape costs a pass over the rows left, so unrelated families share one while it stays narrow.
    packed: list[Shape] = []
    for family in sorted(families, key=lambda shape: -shape.samples):
        _merge_into(packed, list(range(min(len(packed), _MOST_SHAPES))), family, mix_numbers)
    return [shape for shape in packed if shape.samples >= _FEWEST_SAMPLES and (mix_numbers or shape.can_be_guarded)][
        :_MOST_SHAPES
    ]


def _merge_into(shapes: list[Shape], candidates: list[int], shape: Shape, mix_numbers: bool) -> None:
    for index in candidates:
        if merged := shapes[index].merged(shape, mix_numbers):
            shapes[index] = merged
            return
    shapes.append(shape)


def _walk(document: Document, parent: Keys) -> Iterator[tuple[Keys, str]]:
    for key, value in document.items():
        keys = (*parent, key)
        if type(value) is dict:
            yield keys, OBJECT
            yield from _walk(value, keys)
        else:
            yield keys, NULL if value is None else kind_of(value)


def _common_kind(first: str, second: str) -> str | None:
    for vague, precise in (first, second), (second, first):
        if vague == NULL or (vague == EMPTY_LIST and precise.startswith("list")):
            return precise
    return NUMBER if {first, second} <= {"long", "double", NUMBER} else None
