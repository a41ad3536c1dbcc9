"""The field columns of `events`: what each holds, and how a new one is named."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Self

from cx_pipeline.fields.kinds import Field
from cx_pipeline.fields.names import hive_name
from cx_pipeline.fields.paths import parse_path

_LONGEST_NAME = 255
_PATH, _KIND = "cx.path", "cx.kind"


def column_metadata(field: Field) -> dict[str, str]:
    return {_PATH: field.path, _KIND: field.kind}


class FieldColumns:
    """Maps columns to fields, as read from the table's schema. A path's first column has its plain name."""

    def __init__(self, columns: Iterable[tuple[str, Field]] = ()) -> None:
        self.by_name: dict[str, Field] = {}
        self._by_path: dict[str, dict[str, str]] = defaultdict(dict)
        for name, field in columns:
            self._record(name, field)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Mapping[str, str]]) -> Self:
        return cls((name, Field(entry[_PATH], entry[_KIND])) for name, entry in metadata.items() if _PATH in entry)

    def __len__(self) -> int:
        return len(self.by_name)

    def __iter__(self) -> Iterator[tuple[str, Field]]:
        return iter(self.by_name.items())

    @property
    def paths(self) -> list[str]:
        return list(self._by_path)

    def of_path(self, path: str) -> Mapping[str, str]:
        """Kind to column name, the plain name first."""
        return self._by_path.get(path, {})

    def add(self, field: Field) -> str:
        name = self.name_for(field)
        self._record(name, field)
        return name

    def name_for(self, field: Field) -> str:
        """A free name for the field: its path's plain name, or a sibling of that."""
        if plain := next(iter(self.of_path(field.path).values()), None):
            stem, suffix = plain, "__" + field.kind.replace("<", "_").removesuffix(">")
        else:
            stem, suffix = "__".join(map(hive_name, parse_path(field.path))), ""
        if stem + suffix not in self.by_name and len(stem + suffix) <= _LONGEST_NAME:
            return stem + suffix
        digests = (hashlib.sha256(f"{field.path}{salt or ''}".encode()).hexdigest()[:6] for salt in count())
        names = (f"{stem[: _LONGEST_NAME - len(suffix) - 7]}_{digest}{suffix}" for digest in digests)
        return next(name for name in names if name not in self.by_name)

    def _record(self, name: str, field: Field) -> None:
        self.by_name[name] = field
        self._by_path[field.path][field.kind] = name
