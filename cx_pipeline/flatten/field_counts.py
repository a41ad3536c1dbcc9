"""Counts, for each application, the fields that could use a column."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.fields.id_keys import object_above_id, objects_keyed_by_ids, one_off_keys
from cx_pipeline.fields.kinds import LARGE_LONG, Field
from cx_pipeline.fields.paths import ROOTS, is_within, parse_path
from cx_pipeline.flatten.pieces import Usage
from cx_pipeline.settings.fields import FieldSettings

SHARED = "\0many applications"
"""Stands for the application of a field that many use. Counting it for each would cost more than decoding it."""

_MOST_FIELDS = 200_000
_FIRST_ID_CHECK = 20_000

_Count = tuple[str | None, str, int, int]
"""Application, field key, number of values, and a row that tells rare fields apart by where they began."""


@dataclass(slots=True)
class _Usage:
    values: int
    first_event: int


class FieldCounts:
    """Thread-safe. Fields that are bound for `overflow` whatever their count are left out."""

    def __init__(
        self, settings: FieldSettings, columns: FieldColumns, most_owners: int = 32, *, keep_skipped: bool = False
    ) -> None:
        """A field that more than `most_owners` applications use in one piece is counted as SHARED.

        `keep_skipped` is for `id_keyed_by_application`. A build leaves it off, because it keeps every id in memory.
        """
        self._settings = settings
        self._columns = columns
        self._most_owners = most_owners
        self._lock = threading.Lock()
        self._events = 0
        self._entries = 0
        self._next_id_check = _FIRST_ID_CHECK
        self._usages: dict[str | None, dict[str, _Usage]] = defaultdict(dict)
        self._wanted: set[str] = set()
        self._keep_skipped = keep_skipped
        self._skipped: dict[str | None, set[str]] = defaultdict(set)
        self.id_keyed: set[str] = set()
        self.overflowing_objects: set[str] = set()
        """Those below which some field was passed over."""
        self.objects_with_ids: set[str] = set()
        """Those in which a key was passed over because it is an id."""
        self.large_longs: set[str] = set()
        """Paths with a whole number that a double cannot hold."""

    def add(self, usage: Usage, events: int) -> list[bool]:
        """Takes a piece's usage, and returns for each of its keys whether that is a field which may have a column."""
        large_longs = [key for key in usage.keys if key.startswith(LARGE_LONG)]
        counts = list(self._with_shared_merged(usage))
        with self._lock:
            for application, key, values, row in counts:
                usages = self._usages[application]
                if known := usages.get(key):
                    known.values += values
                elif self.is_wanted(key):
                    usages[key] = _Usage(values, self._events + row)
                    self._entries += 1
                elif self._keep_skipped:
                    self._skipped[application].add(key)
            self.large_longs.update(Field.from_key(key).path for key in large_longs if self.is_wanted(key))
            self._events += events
            if self._entries > self._next_id_check:
                self._drop_id_keyed()
                self._next_id_check = self._entries * 2 + _FIRST_ID_CHECK
            return [key in self._wanted for key in usage.keys]

    def by_application(self) -> dict[str | None, dict[Field, int]]:
        """The number of values of each field, in the order first seen."""
        with self._lock:
            self._drop_id_keyed()
            return {application: self._without_one_offs(usages) for application, usages in self._usages.items()}

    def _without_one_offs(self, usages: dict[str, _Usage]) -> dict[Field, int]:
        fields = {Field.from_key(key): usage for key, usage in usages.items()}
        one_offs = one_off_keys((field.path, usage.values, usage.first_event) for field, usage in fields.items())

        def is_one_off(path: str) -> bool:
            keys = parse_path(path)
            is_exempt = self._columns.of_path(path) or self._settings.is_promoted(path)
            return not is_exempt and any(keys[:depth] in one_offs for depth in range(2, len(keys) + 1))

        return {field: usage.values for field, usage in fields.items() if not (one_offs and is_one_off(field.path))}

    def id_keyed_by_application(self) -> dict[str | None, set[str]]:
        """The outermost objects whose keys are ids. Needs `keep_skipped`."""
        with self._lock:
            self._drop_id_keyed()
            return {
                application: {parent for key in keys if (parent := self._id_keyed_parent(Field.from_key(key).path))}
                for application, keys in self._skipped.items()
            }

    def _id_keyed_parent(self, path: str) -> str | None:
        parents = [parent for parent in self.id_keyed if parent != path and is_within(path, parent)]
        parents += filter(None, [object_above_id(path)])
        return min((parent for parent in parents if parent not in ROOTS), key=len, default=None)

    def _with_shared_merged(self, usage: Usage) -> Iterator[_Count]:
        fields, records = usage.records["field"], usage.records[["group", "field", "values", "first_row"]]
        is_shared = np.bincount(fields) > self._most_owners
        counts = records.take(np.flatnonzero(~is_shared.take(fields))).tolist()
        if is_shared.any():
            totals, firsts = np.bincount(fields, records["values"]), np.full(len(is_shared), records["first_row"].max())
            np.minimum.at(firsts, fields, records["first_row"])
            counts += [(-1, field, int(totals[field]), int(firsts[field])) for field in np.flatnonzero(is_shared)]
        owners = [*usage.applications, SHARED]
        for group, field, values, row in counts:
            kind, is_field, path = usage.keys[field].partition(":")
            if is_field:
                yield owners[group], f"long:{path}" if kind == LARGE_LONG else usage.keys[field], values, row

    def is_wanted(self, key: str) -> bool:
        """False for a field that has no column and is not to get one."""
        if key in self._wanted:
            return True
        path = Field.from_key(key).path
        if path in ROOTS:
            return False
        if not (self._columns.of_path(path) or self._settings.is_promoted(path)):
            mapped = [parent for parent in self._settings.maps if is_within(path, parent)]
            if not mapped and (parent := object_above_id(path)):
                self.objects_with_ids.add(parent if len(self.objects_with_ids) < _MOST_FIELDS else ROOTS[0])
                return False
            if parents := mapped or [parent for parent in self.id_keyed if parent != path and is_within(path, parent)]:
                self.overflowing_objects.update(parents)
                return False
            if len(self._wanted) >= _MOST_FIELDS:
                self.overflowing_objects.add(parse_path(path)[0])
                return False
        self._wanted.add(key)
        return True

    def _drop_id_keyed(self) -> None:
        known = len(self.id_keyed)
        for usages in self._usages.values():
            self.id_keyed |= objects_keyed_by_ids(
                (Field.from_key(key).path, usage.values, usage.first_event) for key, usage in usages.items()
            )
        if len(self.id_keyed) > known:
            self._wanted.clear()
            for application, usages in self._usages.items():
                self._usages[application] = {key: usage for key, usage in usages.items() if self.is_wanted(key)}
                if self._keep_skipped:
                    self._skipped[application] |= usages.keys() - self._usages[application].keys()
            self._entries = sum(map(len, self._usages.values()))
