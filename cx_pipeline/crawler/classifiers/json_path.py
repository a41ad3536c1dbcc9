"""The part of JSONPath that Glue's classifiers take."""

import re
from typing import Any

from cx_pipeline.errors import UsageError

_STEP = re.compile(
    r"""(?P<all> \.\* | \[\*\] ) | \[ (?P<index> [0-9]{1,9} ) \]
      | \. (?P<name> [^.\[\]*\s]+ ) | \[' (?P<single> [^']* ) '\] | \[" (?P<double> [^"]* ) "\]""",
    re.VERBOSE,
)


class JsonPath:
    def __init__(self, text: str) -> None:
        self._text = text = text.strip()
        self._steps: list[str | int | None] = []
        """A key, an index, or None for every member."""
        position = int(text.startswith("$"))
        while position and (step := _STEP.match(text, position)):
            kind = str(step.lastgroup)
            self._steps.append(None if kind == "all" else int(step[kind]) if kind == "index" else step[kind])
            position = step.end()
        if not position or position < len(text):
            raise UsageError(
                f"{text!r} is not a JSON path (see character {position + 1}). Start with $, and go on with .name, "
                "['name'], [0] or [*], as in $.records[*]."
            )

    def __str__(self) -> str:
        return self._text

    @property
    def is_root(self) -> bool:
        return not self._steps

    def find(self, document: Any) -> list[Any]:
        values = [document]
        for step in self._steps:
            values = [child for value in values for key, child in _children(value) if step in (None, key)]
        return values


def _children(value: Any) -> list[tuple[str | int, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list) else []
