"""Decides which folders are tables, and which are their partitions."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from cx_pipeline.catalog.formats import delta_format
from cx_pipeline.concurrency import map_requests
from cx_pipeline.crawler.description import Description, combined
from cx_pipeline.crawler.listing import Folder
from cx_pipeline.crawler.sampling import evenly
from cx_pipeline.fields.id_keys import looks_like_id
from cx_pipeline.storage import StoredFile

_PARTITION_FOLDER = re.compile(r"[^=]+=.*|[0-9][0-9_-]*")

Classified = list[tuple[StoredFile, Description]]


@dataclass(frozen=True)
class FileGroup:
    """The files of one table."""

    path: str
    description: Description
    files: Sequence[StoredFile]
    keys: tuple[str, ...] = ()
    """For each level of partition folders, the text before `=`; empty where the folders have none."""
    folders: Sequence[str] = ()
    """The partitions, below `path`."""
    is_single_file: bool = False
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Grouper:
    classify: Callable[[StoredFile], Description]
    sample_files: int
    table_level: int | None = None

    def groups(self, folder: Folder, level: int = 0) -> list[FileGroup]:
        if folder.is_delta_table:
            files = [file for below in folder.walk() for file in below.files]
            return [FileGroup(folder.path, Description(delta_format(folder.path)), files)]
        if level == self.table_level:
            return [self._one_table(folder, list(folder.walk()))]
        if not folder.children:
            return self._flat(folder)
        loose = self._each_alone(folder.files, self._sample(folder.files))
        may_be_table = self.table_level is None
        if may_be_table and all(map(_is_partition, folder.children)) and not _holds_delta(folder):
            return [self._one_table(folder, list(folder.walk())[1:]), *loose]
        groups = [group for child in folder.children.values() for group in self.groups(child, level + 1)]
        joined = _as_partitions(folder, groups) if may_be_table else None
        return [*([joined] if joined else groups), *loose]

    def _flat(self, folder: Folder) -> list[FileGroup]:
        """Similar files form one table. Otherwise each file is a table of its own, as in Glue."""
        sample = self._sample(folder.files)
        if len(_clusters(sample, Description.resembles)) > 1 and len(sample) == len(folder.files):
            return self._each_alone(folder.files, sample)
        return [_majority(FileGroup(folder.path, sample[0][1], folder.files), sample)]

    def _each_alone(self, files: Sequence[StoredFile], sample: Classified) -> list[FileGroup]:
        groups = [FileGroup(file.key, description, [file], is_single_file=True) for file, description in sample]
        if passed_over := len(files) - len(sample):
            groups[-1] = replace(groups[-1], notes=[f"{passed_over:,} more loose files beside it were not sampled."])
        return groups

    def _one_table(self, root: Folder, folders: list[Folder]) -> FileGroup:
        layouts: dict[tuple[str, ...], list[Folder]] = defaultdict(list)
        for folder in folders:
            if folder.files:
                layouts[_keys(_below(root.path, folder.path))].append(folder)
        keys, partitions = max(layouts.items(), key=lambda layout: len(layout[1]))
        other_layouts = [folder.path for other, folders in layouts.items() if other != keys for folder in folders]
        files = [file for folder in partitions for file in folder.files]
        sample = self._sample(files)
        group = FileGroup(
            root.path,
            sample[0][1],
            files,
            keys,
            [_below(root.path, folder.path) for folder in partitions] if keys else [],
            notes=[f"Folders with another layout are no partitions: {_some(other_layouts)}."] if other_layouts else [],
        )
        return _majority(group, sample)

    def _sample(self, files: Sequence[StoredFile]) -> Classified:
        chosen = evenly([file for file in files if not file.cold] or files, self.sample_files)
        return list(zip(chosen, map_requests(self.classify, chosen), strict=True))


def _clusters(sample: Classified, belongs: Callable[[Description, Description], bool]) -> list[Classified]:
    """Groups the files that have a known format, newest first."""
    clusters: list[Classified] = []
    for file, description in reversed(sample):
        if description.is_known:
            fits = (cluster for cluster in clusters if all(belongs(other, description) for _, other in cluster[:20]))
            if (cluster := next(fits, None)) is None:
                clusters.append(cluster := [])
            cluster.append((file, description))
    return clusters


def _majority(group: FileGroup, sample: Classified) -> FileGroup:
    """Gives the group the description that fits most of its files, and a note about the others."""
    if not (clusters := _clusters(sample, Description.reads_like)):
        return group
    largest = max(clusters, key=len)
    fitting = {file for file, _ in largest}
    notes = list(group.notes)
    if mismatched := [file.key for file, _ in sample if file not in fitting]:
        cause = next((f" {note}" for _, found in sample if not found.is_known for note in found.notes), "")
        notes.append(f"Some files do not fit the table, and Athena would misread them: {_some(mismatched)}.{cause}")
    return replace(group, description=combined([description for _, description in reversed(largest)]), notes=notes)


def _as_partitions(folder: Folder, groups: list[FileGroup]) -> FileGroup | None:
    """Joins sibling folders such as `eu` and `us` as partitions of one table, if their tables are similar."""
    paths = [child.path for child in folder.children.values()]
    if len(groups) < 2 or [group.path for group in groups] != paths:
        return None
    first = groups[0]
    if not all(group.keys == first.keys and group.description.resembles(first.description) for group in groups):
        return None
    return FileGroup(
        folder.path,
        combined([group.description for group in groups]),
        [file for group in groups for file in group.files],
        ("", *first.keys),
        [
            f"{_below(folder.path, group.path)}/{partition}".rstrip("/")
            for group in groups
            for partition in group.folders or [""]
        ],
        notes=[note for group in groups for note in group.notes],
    )


def _is_partition(name: str) -> bool:
    return bool(_PARTITION_FOLDER.fullmatch(name)) or looks_like_id(name)


def _holds_delta(folder: Folder) -> bool:
    return any(child.is_delta_table for child in folder.walk())


def _keys(partition: str) -> tuple[str, ...]:
    return tuple(name.partition("=")[0] if "=" in name else "" for name in partition.split("/") if name)


def _below(root: str, path: str) -> str:
    return path.removeprefix(root).lstrip("/")


def _some(names: Sequence[str]) -> str:
    return ", ".join(name or "." for name in names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
