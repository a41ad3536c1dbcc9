"""Athena's Grok SerDe refuses a pattern that names a field twice."""

import re
from collections import Counter

from cx_pipeline.grok.library import write_definitions
from cx_pipeline.grok.matcher import Grok

_NAMING = re.compile(r"\\.|%\{(?P<definition>[\w-]+)(?::(?P<field>[^:}]+))?|\(\?P?<(?P<group>[^=!>][^>]*)>")


def with_distinct_fields(grok: Grok) -> Grok:
    """A field's second use is named `field_2`. A definition that holds such a use is copied for it."""
    if len(grok.parsed.captures) == len(grok.fields):
        return grok
    definitions, uses, copies = grok.parsed.definitions, Counter[str](), dict[str, str]()

    def distinct(field: str) -> str:
        uses[field] += 1
        name = field if uses[field] == 1 else f"{field}_{uses[field]}"
        return distinct(field) if name != field and name in grok.fields else name

    def renamed(naming: re.Match[str]) -> str:
        if naming["group"]:
            return f"(?<{distinct(naming['group'])}>"
        if not (name := naming["definition"]):
            return naming[0]
        field = f":{distinct(naming['field'])}" if naming["field"] else ""
        if (text := _NAMING.sub(renamed, definitions[name])) != definitions[name]:
            copies[name := f"{name}_COPY{len(copies) + 1}"] = text
        return f"%{{{name}{field}"

    pattern = _NAMING.sub(renamed, grok.pattern)
    return Grok(pattern, write_definitions(grok.custom | copies))
