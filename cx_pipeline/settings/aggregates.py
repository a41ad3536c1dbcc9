"""`[[aggregates]]` and `[error_patterns]`."""

import re
from collections import Counter
from datetime import timedelta
from itertools import accumulate
from typing import NamedTuple, Self

from msgspec import field
from msgspec.structs import force_setattr, replace

from cx_pipeline.errors import did_you_mean
from cx_pipeline.fields.named import BUILT_IN
from cx_pipeline.fields.names import hive_name
from cx_pipeline.fields.paths import normalise_path, parse_path
from cx_pipeline.settings.section import Duration, Retention, Section, check_table_name, digest_of

FORMULA = "formula"

_FUNCTIONS = ("count", "count_if", "count_distinct", "sum", "avg", "min", "max", "median", "quantile")
_PARTITIONS = ("team_id", "dt", "hr")
_COLUMN = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_OUTPUT_NAME = re.compile(r"[a-z][a-z0-9_]{0,254}")
_CALL = re.compile(r"\s*(\w+)\s*(?:\(\s*(.*?)\s*(?:,\s*(-?\d*\.?\d+)\s*)?\))?\s*", re.DOTALL)
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*\"""")
_LIKE_A_PATH = re.compile(r"\w+(\.\w+|\[\])+")
_USUAL_MESSAGE_FIELDS = (*BUILT_IN["message"].paths, "data.error.message", "data.error")


def is_column_name(source: str) -> bool:
    """Otherwise it is a field path or an expression."""
    return _COLUMN.fullmatch(source) is not None


def is_expression(source: str) -> bool:
    return not is_column_name(source) and not _LIKE_A_PATH.fullmatch(_QUOTED.sub("", source))


def check_column_name(name: str) -> None:
    if not _OUTPUT_NAME.fullmatch(name):
        raise ValueError(f"{name!r} cannot name a column. Start with a letter, and use only a-z, 0-9 and _")


def _normal_source(source: str) -> str:
    return source if is_column_name(source) or is_expression(source) else normalise_path(source)


def _is_one_argument(text: str) -> bool:
    """False for what stands between the outer brackets of `sum(a) / count(b)`, and for `DISTINCT a`."""
    depths = accumulate((character == "(") - (character == ")") for character in _QUOTED.sub("", text))
    return min(depths, default=0) >= 0 and not text.lower().startswith("distinct ")


class Measure(NamedTuple):
    function: str
    source: str | None = None
    """A column, a field path or an expression. Only `count` goes without."""
    fraction: float = 0.5

    @classmethod
    def parse(cls, text: str) -> Self:
        """Any other SQL over the group's rows, such as the ratio of two measures, has the function FORMULA."""
        if not (call := _CALL.fullmatch(text)) or not _is_one_argument(call[2] or ""):
            if "(" not in text:
                raise ValueError(f"{text!r} is not a measure. Write count, or a call such as sum(payload_bytes)")
            return cls(FORMULA, text)
        function, source, fraction = call[1].lower(), None if call[2] in (None, "", "*") else call[2], call[3]
        if function not in _FUNCTIONS:
            if re.search(rf"\b({'|'.join(_FUNCTIONS)})\s*\(", source or "", re.IGNORECASE):
                return cls(FORMULA, text)
            raise ValueError(f"{text!r} is none of {', '.join(_FUNCTIONS)}.{did_you_mean(function, _FUNCTIONS)}")
        if source is None and function != "count":
            raise ValueError(f"{text!r} names nothing to measure. Write {function}(column) or {function}(data.path)")
        if (function == "quantile") != (fraction is not None) or not 0 <= float(fraction or 0) <= 1:
            raise ValueError(f"in {text!r}: quantile, and only it, takes a fraction from 0 to 1: quantile(x, 0.95)")
        return cls(function, source and _normal_source(source), float(fraction or 0.5))


class AggregateSettings(Section, frozen=True, kw_only=True):
    name: str
    table: str = "events"
    """`events`, or the name of a child table or a classifier."""
    filter: str | None = None
    group_by: tuple[str | dict[str, str], ...] | dict[str, str] = ()
    """Columns, field paths and expressions; in a table, under names of the user's choice."""
    measures: dict[str, str] = field(default_factory=lambda: {"events": "count"})
    every: Duration | None = None
    sql: str | None = None
    retention: Retention | None = None
    """Unset: the lake's."""

    def digest(self) -> str:
        return digest_of(replace(self, retention=None))

    def __post_init__(self) -> None:
        check_table_name(self.name)
        if self.sql is not None and (
            self.filter or self.group_by or self.every or self.measures != {"events": "count"}
        ):
            raise ValueError("sql takes the place of filter, group_by, measures and every. Take those out")
        if self.every is not None and (not self.every or timedelta(hours=1) % self.every):
            raise ValueError('every must divide an hour evenly, as "10s", "1m", "5m" and "15m" do')
        if not self.parsed_measures:
            raise ValueError('measures is empty. Give at least one, such as { events = "count" }')
        names = [*(name for name, _ in self.groups), *self.measures]
        for name, uses in Counter([*names, *_PARTITIONS]).items():
            check_column_name(name)
            if uses > 1:
                raise ValueError(f'two columns are named {name!r}. Rename one; for a group, group_by = {{ new = "…" }}')

    @property
    def groups(self) -> list[tuple[str, str]]:
        """Each group's column name and source. Every table is grouped by its partitions, so those are left out."""
        groups = [("time", "timestamp")] if self.every else []
        for entry in [self.group_by] if isinstance(self.group_by, dict) else self.group_by:
            if isinstance(entry, dict):
                groups += [(name, _normal_source(source)) for name, source in entry.items()]
            elif is_expression(entry):
                raise ValueError(
                    f'{entry!r} is no column or field path. An expression needs a name: {{ my_name = "…" }}'
                )
            elif entry not in _PARTITIONS:
                source = _normal_source(entry)
                groups.append(
                    (source if is_column_name(source) else "__".join(map(hive_name, parse_path(source))), source)
                )
        return groups

    @property
    def parsed_measures(self) -> dict[str, Measure]:
        return {name: Measure.parse(text) for name, text in self.measures.items()}


class ErrorPatternSettings(Section, frozen=True, kw_only=True):
    message_fields: tuple[str, ...] = _USUAL_MESSAGE_FIELDS
    """An event's message is the first of these that it has, or else its `raw_data`."""
    all_severities: bool = False

    def __post_init__(self) -> None:
        force_setattr(self, "message_fields", tuple(map(normalise_path, self.message_fields)))
