"""Finds, in a sample of events, the texts and lists that can be unpacked and the arrays that could be tables."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pyarrow as pa

from cx_pipeline.fields.id_keys import object_above_id
from cx_pipeline.fields.kinds import Field
from cx_pipeline.fields.paths import format_path, parse_path
from cx_pipeline.flatten.cells import Cells, as_arrow, as_indices, ints, padded
from cx_pipeline.flatten.decoder import decode, elements
from cx_pipeline.flatten.pieces import path_of_key
from cx_pipeline.flatten.unpacking import decoded
from cx_pipeline.settings.fields import KEY_VALUES

_LOOKS_LIKE = {"json": r'^\s*\{\s*"', "logfmt": r'^\s*[\w.-]+=("([^"\\]|\\.)*"|\S*)\s+[\w.-]+=', KEY_VALUES: r"^\[\{"}
_LEAST_SHARE = 0.01  # of a path's texts, to which one application of many may be the only one to write JSON
_MOST_LEVELS = 4
_MOST_IN_A_WRAPPER = 3  # members


@dataclass
class Structure:
    unpacked: Counter[tuple[str, str]] = field(default_factory=Counter)
    """For each path and action, how many distinct values it would unpack."""
    arrays: Counter[str] = field(default_factory=Counter)
    """The bytes of each child table's `each`."""
    keep: dict[str, set[str]] = field(default_factory=dict)

    def add(self, payloads: Cells) -> None:
        for path, arrays in self._survey(payloads, 0):
            self._add_array(path, arrays, set(), 1)

    def _survey(self, cells: Cells, depth: int) -> Iterator[tuple[str, pa.StringArray]]:
        """Notes what can be unpacked, and yields the arrays of objects that are left, each with its path."""
        for number, key in enumerate(cells.keys.to_pylist() if depth < _MOST_LEVELS else ()):
            path, kind = path_of_key(key), Field.from_key(key).kind
            if (
                kind not in ("string", "raw_data", "json")
                or object_above_id(path)
                or (kind == "string" and path == "data")
            ):
                continue
            texts = pl.Series(cells.texts.take(as_indices(ints(np.flatnonzero(cells.fields == number)))))
            for action in [KEY_VALUES] if kind == "json" else ["json", "logfmt"]:
                if not len(likely := as_arrow(texts.filter(texts.str.contains(_LOOKS_LIKE[action])))):
                    continue
                members, has_parsed = decoded(likely, path, action)
                if has_parsed.sum() >= max(1, len(texts) * (0.5 if kind == "json" else _LEAST_SHARE)):
                    self.unpacked[path, action] += int(has_parsed.sum())
                    yield from self._survey(members.only(lambda key: ".kvlistValue." not in key).copy(), depth + 1)
                elif kind == "json":
                    yield path, likely

    def _add_array(self, each: str, arrays: pa.StringArray, keep: set[str], level: int) -> None:
        """An array whose elements have little but one further array, as OpenTelemetry's do, is looked through."""
        cells = decode([elements(padded([arrays]))[0]], "data")
        inner = max(self._survey(cells, level), key=lambda pair: pair[1].nbytes, default=None)
        members = {format_path(parse_path(path_of_key(key))[:2]) for key in cells.keys.to_pylist()} - {"data"}
        if inner and inner[0] in members and len(members) <= _MOST_IN_A_WRAPPER and level < _MOST_LEVELS:
            around = {
                f"{each}[]{path.removeprefix('data')}" for path in members - {inner[0]} if path != "data.schemaUrl"
            }
            self._add_array(f"{each}[]{inner[0].removeprefix('data')}", inner[1], keep | around, level + 1)
        else:
            self.arrays[each] += arrays.nbytes
            self.keep.setdefault(each, set()).update(keep)
