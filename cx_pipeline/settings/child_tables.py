"""`[[child_tables]]`: one row for each element of an array."""

import re
from typing import NamedTuple

from cx_pipeline.fields.paths import is_within, normalise_path
from cx_pipeline.settings.section import Section, check_table_name

_KEY_OR_BRACKETS = re.compile(r'\["(?:[^"\\]|\\.)*"\]|(\[\*?\])')


class Level(NamedTuple):
    """The event, or an element around the table's own. Its paths start at `data`, as if it were an event."""

    array: str
    keep: list[str]


class ChildTableSettings(Section, frozen=True, kw_only=True):
    name: str
    each: str
    keep: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        check_table_name(self.name)
        if self.levels[0].array in ("data", "labels", "metadata"):
            raise ValueError('each must name an array in the event, such as "data.Records"')
        copies = [re.sub("^data", "labels", path) for level in self.levels for path in level.keep]
        if clashes := [
            one for n, one in enumerate(copies) for m, other in enumerate(copies) if n != m and is_within(one, other)
        ]:
            raise ValueError(f"keep would copy two paths to {clashes[0]}. Keep one of them, or narrower paths")

    @property
    def levels(self) -> list[Level]:
        arrays = _steps(self.each)
        levels = [Level(array, []) for array in (arrays[:-1] if arrays[-1] == "data" and arrays[1:] else arrays)]
        for path in self.keep:
            *outer, own = _steps(path)
            if len(outer) >= len(levels) or outer != arrays[: len(outer)] or own in ("data", "labels", "metadata"):
                raise ValueError(
                    f"keep names {path}, which is no field of the event or of an element around {self.each}. "
                    "Write [] after each array, as in `each`"
                )
            levels[len(outer)].keep.append(own)
        return levels


def _steps(path: str) -> list[str]:
    """The parts between the `[]`."""
    parts = _KEY_OR_BRACKETS.sub(lambda match: "\0data" if match[1] else match[0], path).split("\0")
    return list(map(normalise_path, parts))
