"""What the Delta log says of each `events` file, so that it alone tells which files a change of columns touches."""

import zlib
from collections.abc import Callable, Collection, Iterable
from functools import cache, cached_property, lru_cache

import msgspec

from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.fields.id_keys import looks_like_id, object_above_id
from cx_pipeline.fields.paths import ROOTS, format_path, parse_path

_MOST_PATHS = 256

# What is appended to an object's path to say that `overflow` holds something below it.
_ANYTHING, _IDS, _SOMETHING = ".*", ".#", ".+"


class FileTag(msgspec.Struct, frozen=True, array_like=True, dict=True):
    commit: int
    """The file has a column for every field that the table had one for at this commit."""
    column_bits: bytes
    overflow_hashes: bytes
    """Four bytes for each path in `overflow`. Keys can be data, so they do not go into the log themselves."""
    maps: tuple[int, ...]
    """The hashes of the `maps` paths that sent values to `overflow`."""
    full_at: int | None
    """`max_columns`, if some field found no room."""
    promote: int
    """The hash of that setting."""
    rules: tuple[str, ...] = ()
    """The ids of the rules that all its rows have been through."""

    @cached_property
    def columns(self) -> int:
        """A bit for each column's id."""
        return int.from_bytes(self.column_bits, "little")

    @cached_property
    def overflow(self) -> frozenset[int]:
        packed = self.overflow_hashes
        return frozenset(int.from_bytes(packed[start : start + 4]) for start in range(0, len(packed), 4))

    def __str__(self) -> str:
        return msgspec.json.encode(self).decode()


@lru_cache(maxsize=4096)
def read_tag(text: str | None) -> FileTag | None:
    """None for a file of format 1, or one that another tool wrote."""
    try:
        return msgspec.json.decode(text or "", type=FileTag)
    except msgspec.MsgspecError:
        return None


def text_hash(text: str) -> int:
    return zlib.crc32(text.encode())


def column_mask(columns: FieldColumns, names: Iterable[str]) -> int:
    return sum(1 << columns.all[name].id for name in set(names) if name in columns.all)


def column_bits(columns: FieldColumns, names: Iterable[str]) -> bytes:
    mask = column_mask(columns, names)
    return mask.to_bytes((mask.bit_length() + 7) // 8, "little")


def overflow_hashes(paths: Collection[str], objects: Collection[str], objects_with_ids: Collection[str]) -> bytes:
    """For exact `paths`, and for objects that may have anything, or only keys that are ids, in `overflow`."""
    entries = {path + _ANYTHING for path in ROOTS}
    if len(paths) + len(objects) + len(objects_with_ids) <= _MOST_PATHS:
        entries = {*paths, *(path + _ANYTHING for path in objects), *(path + _IDS for path in objects_with_ids)}
        entries |= {parent + _SOMETHING for path in (*paths, *objects, *objects_with_ids) for parent in _parents(path)}
    return b"".join(number.to_bytes(4) for number in sorted(map(text_hash, entries)))


def hashes_at_or_below(path: str) -> set[int]:
    """One of these is in a tag whose `overflow` may hold the path or anything below it."""
    keys = parse_path(path)
    above_ids = (format_path(keys[:depth]) + _IDS for depth in range(1, len(keys)) if looks_like_id(keys[depth]))
    return _hashes_of(path) | set(map(text_hash, [path + _IDS, path + _SOMETHING, *above_ids]))


class GainedColumns:
    """Tells which columns came after a file was written, for paths that it may hold in `overflow`."""

    def __init__(self, columns: FieldColumns) -> None:
        self._columns = columns
        self._newest = max((column.since for column in columns.all.values()), default=0)

    def paths(self, tag: FileTag) -> set[str]:
        if tag.commit >= self._newest or not tag.overflow_hashes:
            return set()
        found = (self._by_hash[number] for number in tag.overflow if number in self._by_hash)
        return {path for gains in found for since, path in gains if since > tag.commit}

    @cached_property
    def _by_hash(self) -> dict[int, list[tuple[int, str]]]:
        by_hash: dict[int, list[tuple[int, str]]] = {}
        for column in self._columns.all.values():
            for number in _hashes_of(column.field.path) if column.since else ():
                by_hash.setdefault(number, []).append((column.since, column.field.path))
        return by_hash


def overflow_test(tags: Iterable[str | None]) -> Callable[[str], bool]:
    """Whether the `overflow` of files with those tags may hold a path."""
    texts = set(tags)

    @cache
    def held() -> frozenset[int] | None:
        read = list(map(read_tag, texts))
        return None if None in read else frozenset[int]().union(*(tag.overflow for tag in read if tag))

    return lambda path: (
        (hashes := held()) is None
        or bool(hashes and (object_above_id(path) or not hashes.isdisjoint(_hashes_of(path))))
    )


def incomplete_paths(columns: FieldColumns, tags: Iterable[str | None]) -> Collection[str]:
    """The paths whose plain column lacks values in some of the files with those tags."""
    read = [read_tag(text) for text in set(tags)] if len(columns) else []
    if None in read:
        return columns.paths
    gained = GainedColumns(columns)
    return {path for tag in read if tag for path in gained.paths(tag)}


def _parents(path: str) -> list[str]:
    keys = parse_path(path)
    return [format_path(keys[:depth]) for depth in range(1, len(keys))]


def _hashes_of(path: str) -> set[int]:
    return set(map(text_hash, [path, *(parent + _ANYTHING for parent in (path, *_parents(path)))]))


def held_columns(tags: Iterable[str | None]) -> int:
    """The mask of the columns that files with those tags hold. An untagged file may hold any."""
    held = 0
    for text in set(tags):
        held |= tag.columns if (tag := read_tag(text)) else -1
    return held
