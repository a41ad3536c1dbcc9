"""Applies `parse` and `key_values`: a text or a list is decoded as a JSON object, and replaced by its members."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from cx_pipeline.fields.kinds import EMPTY_LIST, Field
from cx_pipeline.fields.paths import parse_pattern
from cx_pipeline.fields.patterns import Patterns
from cx_pipeline.flatten.cells import Cells, Flags, as_arrow, as_indices, ints
from cx_pipeline.flatten.decoder import as_objects, decode
from cx_pipeline.flatten.pieces import path_of_key
from cx_pipeline.settings.fields import KEY_VALUES
from cx_pipeline.settings.rules import Rule

_MOST_LAYERS = 8
_NESTED_LIST = ".kvlistValue.values"
_LOGFMT_KEY = r'[^\s="\\\x00-\x1f]+'
_LOGFMT_PAIR = rf'{_LOGFMT_KEY}=(?:"(?:[^"\\]|\\.)*"|[^\s"]*)'
_LOGFMT_LINE = rf"^\s*{_LOGFMT_PAIR}(?:\s+{_LOGFMT_PAIR})*\s*$"
# Only what would be written the same again: `1.10` and `007` stay text.
_LOGFMT_AS_IT_IS = r'^(?:"|(?:true|false|0|-?[1-9][0-9]{0,17}|-?(?:0|[1-9][0-9]{0,6})\.[0-9]{0,7}[1-9])$)'


class Unpacker:
    """Thread-safe."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._for_texts = [rule for rule in rules if rule.unpacks and rule.action != KEY_VALUES]
        self._texts = Patterns([parse_pattern(rule.text) for rule in self._for_texts])
        self._lists = Patterns([parse_pattern(rule.text) for rule in rules if rule.action == KEY_VALUES])
        self._is_idle = not any(rule.unpacks for rule in rules)

    def unpacked(self, cells: Cells) -> Cells:
        """The same object if there is nothing to unpack."""
        if self._is_idle or (result := self._unpacked(cells, None, 0)) is cells:
            return cells
        return result.copy()  # without the texts that were replaced

    def _unpacked(self, cells: Cells, made_by: str | None, layers: int) -> Cells:
        replaced, parts = [], []
        for number, key in enumerate(cells.keys.to_pylist() if layers < _MOST_LAYERS else ()):
            action, root = self._action(key, made_by)
            if action and len(values := ints(np.flatnonzero(cells.fields == number))):
                members, has_parsed = decoded(cells.texts.take(as_indices(values)), root, action)
                if (has_parsed := has_parsed | key.startswith(EMPTY_LIST)).any():
                    replaced.append(values[has_parsed])
                    parts.append(self._unpacked(members.for_rows(ints(np.flatnonzero(has_parsed))), action, layers + 1))
        for values, members in zip(replaced, parts, strict=True):
            cells = cells.spliced(values, members)
        return cells

    def _action(self, key: str, made_by: str | None) -> tuple[str | None, str]:
        """With the path that the members go below."""
        path, kind = path_of_key(key), Field.from_key(key).kind
        if kind in ("string", "raw_data"):
            number = self._texts.first_match(self._texts.at(path))
            return None if number is None else self._for_texts[number].action, path
        if kind == "json" and made_by == KEY_VALUES and path.endswith(_NESTED_LIST):
            return KEY_VALUES, path.removesuffix(_NESTED_LIST)
        is_named = kind in ("json", EMPTY_LIST) and self._lists.first_match(self._lists.at(path)) is not None
        return KEY_VALUES if is_named else None, path


def decoded(texts: pa.StringArray, root: str, action: str) -> tuple[Cells, Flags]:
    """The members of each text, and which texts have any. One that repeats a key has none, since a value would go."""
    objects = as_objects(texts) if action == KEY_VALUES else _logfmt_objects(texts) if action == "logfmt" else texts
    members = decode([objects], root, refuses_repeats=True).only(Field(root, "string").key.__ne__)
    return members, members.counts() > 0


def _logfmt_objects(texts: pa.StringArray) -> pa.StringArray:
    """A line that is not all `key=value` gives an empty text."""
    line, (key, value) = pl.first(), (pl.element().str.splitn("=", 2).struct[part] for part in (0, 1))
    quoted = pl.concat_str(pl.lit('"'), value.str.replace_all("\\", "\\\\", literal=True), pl.lit('"'))
    member = pl.concat_str(
        pl.lit('"'), key, pl.lit('":'), pl.when(value.str.contains(_LOGFMT_AS_IT_IS)).then(value).otherwise(quoted)
    )
    members = (
        pl.when(line.str.contains(_LOGFMT_LINE))
        .then(line)
        .str.extract_all(_LOGFMT_PAIR)
        .list.eval(member)
        .list.join(",")
    )
    return as_arrow(pl.Series(texts).to_frame("line").select(("{" + members + "}").fill_null("")).to_series())
