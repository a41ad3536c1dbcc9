"""The field columns of `events`: what each holds, and how a new one is named."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import NamedTuple, Self

from cx_pipeline.fields.kinds import Field
from cx_pipeline.fields.names import hive_name
from cx_pipeline.fields.paths import parse_path

_LONGEST_NAME = 255
_WHOLE_NUMBER_WORDS = {"id", "uid", "gid", "pid", "code", "status", "port", "count"}


class Column(NamedTuple):
    """A field's column, as its metadata in the Delta schema describes it."""

    name: str
    field: Field
    id: int
    """Stays when other columns go. A data file's tag lists its columns by it."""
    since: int = 0
    """The number of the commit that added it."""
    owner: str = ""
    """A digest of the application whose share of the table it counts against."""
    has_fractions: bool = False
    """A fraction has reached this `long` column."""

    @property
    def metadata(self) -> dict[str, str]:
        optional = {"cx.since": self.since, "cx.owner": self.owner, "cx.fractions": self.has_fractions}
        always = {"cx.path": self.field.path, "cx.kind": self.field.kind, "cx.id": str(self.id)}
        return always | {key: str(value) for key, value in optional.items() if value}


class FieldColumns:
    """Maps columns to fields, as read from the table's schema. A path's first column has its plain name."""

    def __init__(self, columns: Iterable[Column] = ()) -> None:
        self.all: dict[str, Column] = {}
        self.by_name: dict[str, Field] = {}
        self._by_path: dict[str, dict[str, str]] = defaultdict(dict)
        self._next_id = 0
        for column in columns:
            self._record(column)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Mapping[str, str]]) -> Self:
        """Format 1 has only the path and the kind."""
        entries = ((name, entry) for name, entry in metadata.items() if "cx.path" in entry)
        return cls(
            Column(
                name,
                Field(entry["cx.path"], entry["cx.kind"]),
                int(entry.get("cx.id", position)),
                int(entry.get("cx.since", 0)),
                entry.get("cx.owner", ""),
                "cx.fractions" in entry,
            )
            for position, (name, entry) in enumerate(entries)
        )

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

    def plain(self, path: str) -> Column | None:
        return next((self.all[name] for name in self.of_path(path).values()), None)

    def plain_field(self, name: str) -> Field | None:
        """None for a sibling, and for a name that is no field's."""
        field = self.by_name.get(name)
        return field if field and next(iter(self._by_path[field.path])) == field.kind else None

    def has_fractions(self, path: str) -> bool:
        """True when the plain column is a `long` that cannot hold all the path's numbers."""
        plain = self.plain(path)
        return bool(plain and plain.field.kind == "long" and (plain.has_fractions or "double" in self.of_path(path)))

    def add(self, field: Field, since: int = 0, owner: str = "") -> str:
        column = Column(self.name_for(field), field, self._next_id, since, owner)
        self._record(column)
        return column.name

    def name_for(self, field: Field) -> str:
        """A free name for the field: its path's plain name, or a sibling of that."""
        if plain := self.plain(field.path):
            stem, suffix = plain.name, "__" + field.kind.replace("<", "_").removesuffix(">")
        else:
            stem, suffix = "__".join(map(hive_name, parse_path(field.path))), ""
        if stem + suffix not in self.by_name and len(stem + suffix) <= _LONGEST_NAME:
            return stem + suffix
        digests = (hashlib.sha256(f"{field.path}{salt or ''}".encode()).hexdigest()[:6] for salt in count())
        names = (f"{stem[: _LONGEST_NAME - len(suffix) - 7]}_{digest}{suffix}" for digest in digests)
        return next(name for name in names if name not in self.by_name)

    def _record(self, column: Column) -> None:
        self.all[column.name] = column
        self.by_name[column.name] = column.field
        self._by_path[column.field.path][column.field.kind] = column.name
        self._next_id = max(self._next_id, column.id + 1)


def names_a_whole_number(path: str) -> bool:
    """True when the path's last key names an id, a code or a count."""
    return not _WHOLE_NUMBER_WORDS.isdisjoint(re.split("_+", hive_name(parse_path(path)[-1])))
