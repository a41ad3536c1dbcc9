"""Sorts each batch of messages into rows, rejects, and messages that the export does not take."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeVar

import polars as pl
import pyarrow as pa

from cx_pipeline.errors import SettingsError
from cx_pipeline.exports.records.decoding import RecordErrors
from cx_pipeline.exports.records.dimensions import MAX_PARTITION_BYTES, Dimension
from cx_pipeline.exports.records.layout import plan_parts
from cx_pipeline.exports.records.matcher import Matcher
from cx_pipeline.exports.records.messages import Messages, Variable, parse_variable
from cx_pipeline.exports.records.record_reader import Lookup, RecordReader, Records
from cx_pipeline.exports.schema.codec import RecordError
from cx_pipeline.exports.schema.groups import ParquetGroup
from cx_pipeline.settings.exports import ExportSettings

Key = TypeVar("Key")


@dataclass
class Assembled:
    rows: pa.RecordBatch
    partitions: pl.Series
    """The folder of each row: `k1=v1/k2=v2`."""
    errors: RecordErrors
    not_matched: int


class Assembler:
    def __init__(self, name: str, settings: ExportSettings, root: ParquetGroup, *, bare_records: bool = False) -> None:
        with naming_setting(f"exports.{name}.message_matcher"):
            self.matcher = Matcher(settings.message_matcher)
        with naming_setting(f"exports.{name}"):
            self._records = RecordReader(root, plan_parts(settings, root, bare_records=bare_records))
        self._tested = set(self.matcher.variables)
        with naming_setting(f"exports.{name}.s3_path_dimensions"):
            self._dimensions = [
                (Dimension(one, settings, self._column_type(one.source)), self._lookup(one.source))
                for one in settings.s3_path_dimensions
            ]
        self.variables = self._tested | self._records.variables
        """All that `assemble` reads of a message."""
        self.embeddable = {key: wire for key, wire in self._records.embeddable.items() if key not in self._tested}

    def _column_type(self, source: str | tuple[str, ...]) -> pa.DataType | None:
        return None if isinstance(source, str) else self._records.column_type(source)

    def _lookup(self, source: str | tuple[str, ...]) -> Lookup:
        if not isinstance(source, str):
            return self._records.lookup(source)
        variable = parse_variable(source)
        self._tested.add(variable)
        return lambda columns, records: columns[variable]

    def assemble(self, messages: Messages) -> Assembled:
        batch = _Remaining(messages)
        batch.reject(messages.unreadable)
        matched = self.matcher.matches(batch.columns, len(batch.positions))
        if not_matched := len(matched) - int(matched.sum()):
            batch.keep(matched.to_list())

        batch.records, errors = self._records.read(batch.columns, len(batch.positions))
        batch.reject(errors)
        partitions, errors = self._partitions(batch)
        if errors:
            partitions = partitions.filter(batch.reject(errors))
        return Assembled(self._records.to_arrow(batch.records), partitions, batch.errors, not_matched)

    def _partitions(self, batch: "_Remaining") -> tuple[pl.Series, RecordErrors]:
        paths = pl.Series([""], dtype=pl.String).new_from_index(0, len(batch.positions))
        errors: RecordErrors = {}
        for level, (dimension, lookup) in enumerate(self._dimensions):
            folders, refused = dimension.folders(lookup(batch.columns, batch.records))
            column = pl.Series(folders, dtype=pl.String)
            paths, errors = paths + "/" + column if level else column, refused | errors
        for index in (paths.str.len_bytes() > MAX_PARTITION_BYTES).arg_true():
            name = max(paths[index].split("/"), key=len).partition("=")[0]
            errors.setdefault(
                index, RecordError(f"the partition path is longer than {MAX_PARTITION_BYTES} bytes once encoded", name)
            )
        return paths, errors


class _Remaining:
    """The messages of a batch that have not been filtered out or rejected so far."""

    def __init__(self, messages: Messages) -> None:
        self.positions: range | list[int] = range(messages.count)
        self.columns: dict[Variable, list[Any]] = messages.columns
        self.records: Records = {}
        self.errors: RecordErrors = {}

    def reject(self, errors: RecordErrors) -> list[bool]:
        """Returns which were kept."""
        kept = [True] * len(self.positions)
        for index, error in errors.items():
            kept[index], self.errors[self.positions[index]] = False, error
        if errors:
            self.keep(kept)
        return kept

    def keep(self, kept: list[bool]) -> None:
        def narrowed(columns: dict[Key, list[Any]]) -> dict[Key, list[Any]]:
            return {key: list(compress(values, kept)) for key, values in columns.items()}

        self.positions = list(compress(self.positions, kept))
        self.columns, self.records = narrowed(self.columns), narrowed(self.records)


@contextmanager
def naming_setting(setting: str) -> Iterator[None]:
    """Names the setting in the errors of the block."""
    try:
        yield
    except SettingsError as error:
        raise SettingsError(f"{setting}: {error}") from None
