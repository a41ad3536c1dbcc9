"""The type of a value that a file holds as text."""

import re
from collections.abc import Iterable
from functools import reduce

from cx_pipeline.catalog.shapes import Shape, widened
from cx_pipeline.fields.kinds import LONG_RANGE

LOCAL_NUMBER = re.compile(r"[-+]?[0-9]+([.,' ][0-9]+)*")
"""A number with any country's separators."""
# A leading zero marks a code, such as a postal one, that a number would spoil.
_WHOLE = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,18})")
_FRACTION = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*)?\.[0-9]+|(?:0|[1-9][0-9]*)(?=[eE]))(?:[eE][-+]?[0-9]{1,2})?")


def text_type(text: str) -> str | None:
    """None for an empty value."""
    if _WHOLE.fullmatch(text):
        return "bigint" if int(text) in LONG_RANGE else "string"
    if _FRACTION.fullmatch(text):
        return "double"
    if text.lower() in ("true", "false"):
        return "boolean"
    return "string" if text else None


def column_type(texts: Iterable[str]) -> Shape:
    return reduce(widened, map(text_type, set(texts)), None)
