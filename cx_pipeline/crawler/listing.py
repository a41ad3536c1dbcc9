"""The folders below a location, with their data files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from cx_pipeline.errors import StorageError, UsageError
from cx_pipeline.storage import Store, StoredFile

MOST_FILES = 1_000_000
_DELTA_LOG = "_delta_log"


@dataclass
class Folder:
    path: str
    """Below the location, which itself is the empty path."""
    files: list[StoredFile] = field(default_factory=list)
    children: dict[str, "Folder"] = field(default_factory=dict)
    is_delta_table: bool = False

    def walk(self) -> Iterator["Folder"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def at(self, names: Sequence[str]) -> "Folder":
        folder = self
        for name in names:
            if name not in folder.children:
                folder.children[name] = Folder(f"{folder.path}/{name}".lstrip("/"))
            folder = folder.children[name]
        return folder


def list_folders(store: Store, exclude: Sequence[str]) -> Folder:
    """Without empty files, and without the hidden ones that Athena skips too."""
    root = Folder("")
    for count, file in enumerate(store.files()):
        if count == MOST_FILES:
            raise UsageError(f"{store.url} holds over {MOST_FILES:,} files. Crawl its folders one by one.")
        *folders, name = file.key.split("/")
        if not file.size or is_excluded(file, exclude):
            continue
        is_in_delta_log = folders[-1:] == [_DELTA_LOG]
        if is_in_delta_log and not any(map(_is_hidden, folders[:-1])):
            root.at(folders[:-1]).is_delta_table = True
        elif not name.startswith(("_", ".")) and not any(map(_is_hidden, folders)):
            root.at(folders).files.append(file)
    if not (root.files or root.children or root.is_delta_table):
        raise StorageError(
            f"{store.url} does not exist, or holds only files that are empty, hidden or excluded. Check the location."
        )
    return root


def is_excluded(file: StoredFile, patterns: Sequence[str]) -> bool:
    """A pattern may match the path below the location, or just the name."""
    return any(fnmatchcase(text, pattern) for pattern in patterns for text in (file.key, file.key.rpartition("/")[2]))


def _is_hidden(folder: str) -> bool:
    return not folder or (folder.startswith(("_", ".")) and "=" not in folder)
