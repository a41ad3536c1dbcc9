"""Moves an event's time, severity and labels from their fields to the fixed columns."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from cx_pipeline.fields.fixed_columns import ENVELOPE, ENVELOPE_PATHS, SEVERITY_OF
from cx_pipeline.fields.kinds import Field, to_json
from cx_pipeline.fields.timestamps import TIMESTAMP, read_timestamps
from cx_pipeline.flatten.cells import Cells, Flags, as_arrow, as_indices, ints
from cx_pipeline.flatten.kernels.interface import Ints


class Envelope:
    """Decoded metadata or labels. A key may be in any letter case, and the first scalar in a document wins."""

    def __init__(self, cells: Cells, root: str) -> None:
        self.cells, self._keys = cells, cells.keys.to_pylist()
        self._documents = len(cells.starts) - 1
        names = {ENVELOPE_PATHS[name]: name for name in ENVELOPE[root]}
        candidates: dict[str, list[int]] = defaultdict(list)
        for number, key in enumerate(self._keys):
            path, kind = Field.from_key(key)
            if (name := names.get(path.lower())) and not kind.startswith("list"):
                candidates[name].append(number)
        self.timestamps = self._take_timestamps(candidates.pop("timestamp", []))
        """One for each document."""
        for name, fields in candidates.items():
            if len(fields) == 1 and not self._keys[fields[0]].startswith("json"):
                self._keys[fields[0]] = name
            else:
                cells_of_fields = self.cells.cells_of(fields)
                self._take_first(name, cells_of_fields[self._are_scalars(cells_of_fields)])
        self.cells = replace(self.cells, keys=as_arrow(pl.Series(self._keys, dtype=pl.String)))

    def _take_timestamps(self, fields: list[int]) -> pl.Series:
        """One that cannot be read stays a field."""
        if not fields:
            return pl.Series(dtype=TIMESTAMP).clear(self._documents)
        cells = self.cells.cells_of(fields)
        texts = self._texts(cells)
        if any(self._keys[field].startswith("double") for field in fields):  # Java writes an epoch as 1.77E9
            text, is_double = pl.Series(texts), pl.Series(self._are_of_kind(cells, "double"))
            plain = pl.when(is_double).then(to_json(pl.lit(text).cast(pl.Float64, strict=False), "double"))
            texts = as_arrow(pl.select(plain.otherwise(text)).to_series())
        times = read_timestamps(texts)
        if len(fields) == 1 and not times.null_count():
            self._keys[fields[0]] = "timestamp"
            return self.cells.by_document(times, cells)
        cells, times = cells[times.is_not_null().to_numpy()], times.drop_nulls()
        first = self._take_first("timestamp", cells)
        return self.cells.by_document(times.gather(first), cells[first])

    def _take_first(self, name: str, cells: Ints) -> Ints:
        """Gives the name to the first of these cells in each document. Returns their positions in `cells`."""
        first = ints(np.flatnonzero(np.diff(self.cells.documents_of(cells), prepend=-1)))
        self.cells = self.cells.with_keys(cells[first], pl.repeat(name, len(first), eager=True))
        self._keys += self.cells.keys[len(self._keys) :].to_pylist()
        return first

    def _texts(self, cells: Ints) -> pa.StringArray:
        return self.cells.texts.take(as_indices(self.cells.cells[cells]))

    def _are_of_kind(self, cells: Ints, kind: str) -> Flags:
        return np.array([key.startswith(kind) for key in self._keys])[self.cells.fields[self.cells.cells[cells]]]

    def _are_scalars(self, cells: Ints) -> Flags:
        """The kind `json` has both arrays and integers past 64 bits."""
        is_array = pl.Series(self._texts(cells)).str.starts_with("[").to_numpy().astype(np.bool)
        return ~(self._are_of_kind(cells, "json") & is_array)


def normal_severities(words: pl.Series) -> pl.Series:
    changes = {word: name for word in words.unique() if word and (name := SEVERITY_OF.get(word.lower(), word)) != word}
    return words.replace(changes) if changes else words
