"""Moves an event's time, severity and labels from their fields into the fixed columns."""

from collections import defaultdict

import polars as pl

from cx_pipeline.fields.fixed_columns import ENVELOPE, ENVELOPE_PATHS, FIXED_COLUMNS, SEVERITIES
from cx_pipeline.fields.kinds import Field, field_keys, spread
from cx_pipeline.fields.paths import step
from cx_pipeline.fields.timestamps import read_timestamps
from cx_pipeline.flatten.decoding.decoder import Decoder
from cx_pipeline.flatten.decoding.strict_json import parse_objects

_SEVERITY_OF = {"warn": "Warning"} | {
    spelling: name for level, name in enumerate(SEVERITIES, 1) for spelling in (name.lower(), str(level))
}


class EnvelopeDecoder:
    """Decodes metadata or labels."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._names = {ENVELOPE_PATHS[name]: name for name in ENVELOPE[root]}
        self._decoder = Decoder(root, self._names)

    def decode(self, texts: pl.Series) -> pl.DataFrame:
        """Row for row: the root's fixed columns, and a column for each other field."""
        frame = self._decoder.decode_in_order(texts)
        columns = frame.to_dict()
        candidates: dict[str, dict[str, pl.Series]] = defaultdict(dict)
        for key in field_keys(frame):
            field = Field.from_key(key)
            if (name := self._names.get(field.path.lower())) and not field.kind.startswith("list"):
                text = _as_text(columns[key], field.kind)
                candidates[name][key] = read_timestamps(text) if name == "timestamp" else text
        for name in self._names.values():
            fixed = None
            for key, chosen in self._first_spellings(candidates[name], texts).items():
                fixed = chosen if fixed is None else chosen.fill_null(fixed)
                original = columns.pop(key)
                if chosen.null_count() > original.null_count():
                    columns[key] = _only(original, chosen.is_null())
            if fixed is None:
                fixed = pl.Series(dtype=FIXED_COLUMNS[name]).clear(len(texts))
            columns[name] = _normal_severity(fixed) if name == "severity" else fixed
        return pl.DataFrame([values.alias(name) for name, values in columns.items()])

    def _first_spellings(self, candidates: dict[str, pl.Series], texts: pl.Series) -> dict[str, pl.Series]:
        """Where a row spells one key in several ways, all but the first in its text become null."""
        if len(candidates) < 2:
            return candidates
        present = pl.DataFrame({key: values.is_not_null() for key, values in candidates.items()})
        repeated = (present.sum_horizontal() > 1).arg_true()
        if repeated.is_empty():
            return candidates
        firsts = []
        for document, flags in zip(
            parse_objects(texts[repeated]), present[repeated].iter_rows(named=True), strict=True
        ):
            keys = {Field.from_key(key).path: key for key, flag in flags.items() if flag}
            firsts.append(next(keys[path] for name in document or () if (path := self._root + step(name)) in keys))
        first = spread(pl.Series(firsts), repeated, len(texts))
        return {key: _only(values, first.is_null() | (first == key)) for key, values in candidates.items()}


def _only(values: pl.Series, mask: pl.Series) -> pl.Series:
    return pl.select(pl.when(mask).then(values)).to_series()


def _as_text(values: pl.Series, kind: str) -> pl.Series:
    if kind == "json":  # an array, or an integer past 64 bits
        return _only(values, ~values.str.starts_with("["))
    if kind == "double":
        return pl.Series([None if value is None else repr(value) for value in values], dtype=pl.String)
    return values.cast(pl.String)


def _normal_severity(words: pl.Series) -> pl.Series:
    changes = {word: name for word in words.unique() if word and (name := _SEVERITY_OF.get(word.lower(), word)) != word}
    return words.replace(changes) if changes else words
