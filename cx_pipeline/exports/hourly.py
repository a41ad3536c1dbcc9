"""Exports that are built hourly from `events`. Each run replaces that hour's earlier files and no others."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from cx_pipeline.errors import FileVanishedError, SettingsError, StorageError
from cx_pipeline.exports.export import Export, ExportCounts
from cx_pipeline.exports.files.rejects import reject_summary, rejects_key
from cx_pipeline.exports.files.staging import StagingArea
from cx_pipeline.exports.files.uploader import Upload, move_all
from cx_pipeline.exports.records.assembler import naming_setting
from cx_pipeline.exports.records.from_events import candidates, event_messages, is_event_variable
from cx_pipeline.exports.records.layout import is_message_part
from cx_pipeline.exports.records.messages import BATCH_BYTES, BATCH_MESSAGES, parse_variable
from cx_pipeline.exports.writer import ExportWriter
from cx_pipeline.hours import Hour
from cx_pipeline.settings.dagster_names import check_hourly_name
from cx_pipeline.settings.exports import ExportSettings
from cx_pipeline.storage import Store
from cx_pipeline.storage.local import LocalStore
from cx_pipeline.storage.scratch import scratch_folder


@dataclass(frozen=True)
class HourExport:
    counts: ExportCounts
    files: list[str]
    """The files that now hold the hour, as keys below the table's location."""
    rejects: list[str]
    """The hour's rejects files, as keys below the export's state folder."""


class _Manifest(msgspec.Struct):
    """Every key that may hold rows of an hour. It is written first, so a crash leaves no untracked file."""

    files: set[str] = set()
    rejects: set[str] = set()


def export_hour(
    export: Export,
    hour: Hour,
    batches: Iterable[pl.DataFrame],
    with_payload: Callable[[pl.DataFrame], pl.DataFrame],
    superseded: Sequence[HourExport] = (),
) -> HourExport:
    """`with_payload` gives a batch's fixed columns, its partition values, and `payload` as JSON text.

    The destination is untouched until every batch has been written locally. `superseded` are the caller's own earlier
    exports of the hour, which are passed in because a parallel run may have overwritten their manifest.
    """
    assembler = export.assembler(from_events=True)
    with scratch_folder(export.settings.batch_dir) as folder:
        staging = _HourStagingArea(folder, export, hour)
        with closing(ExportWriter(export, assembler, staging)) as writer:
            for batch in batches:
                taken = candidates(batch, assembler.matcher)
                writer.count_not_matched(len(batch) - len(taken))
                for events in _slices(with_payload(taken)) if len(taken) else ():
                    writer.add(event_messages(events, assembler.variables))
        _replace_manifest(export, hour, staging.manifest, superseded)
        move_all(staging.uploads)
    return HourExport(writer.counts, sorted(staging.manifest.files), sorted(staging.manifest.rejects))


def remove_hour(export: Export, hour: Hour) -> None:
    _replace_manifest(export, hour, _Manifest(), ())
    export.state.delete([_manifest_key(export, hour)])


def first_reject(export: Export, hour: Hour) -> str | None:
    """The file, path and reason of the hour's first reject. None if there is no rejects file, or it was deleted."""
    key = rejects_key(export.name, f"{hour}-0")
    with suppress(FileVanishedError, msgspec.DecodeError), export.state.open(key) as file:
        return f"{export.state.url_of(key)}: {reject_summary(msgspec.json.decode(file.readline()))}"
    return None


def _slices(events: pl.DataFrame) -> Iterator[pl.DataFrame]:
    rows = 1 + BATCH_BYTES * len(events) // (int(events.estimated_size()) + 1)
    return events.iter_slices(min(rows, BATCH_MESSAGES))


class _HourStagingArea(StagingArea):
    """Numbers the files from 0 in each folder, so that a rerun overwrites the earlier run's files."""

    def __init__(self, folder: Path, export: Export, hour: Hour) -> None:
        self.uploads: list[Upload] = []
        self.manifest = _Manifest()
        self._folder, self._export, self._hour = folder, export, hour
        self._files_by_partition: Counter[str] = Counter()

    def new_file(self, partition: str) -> Path:
        key = f"{partition}/{self._export.name}-{self._hour}-{self._files_by_partition[partition]}.parquet".lstrip("/")
        self._files_by_partition[partition] += 1
        self.manifest.files.add(key)
        self.uploads.append(Upload(self._folder / str(len(self.uploads)), self._export.table, key))
        return self.uploads[-1].path

    def new_rejects_file(self) -> Path:
        key = rejects_key(self._export.name, f"{self._hour}-{len(self.manifest.rejects)}")
        self.manifest.rejects.add(key)
        self.uploads.append(Upload(self._folder / str(len(self.uploads)), self._export.state, key))
        return self.uploads[-1].path

    def finished(self, path: Path) -> None:
        """Does nothing, because the hour's files are published together at the end."""


def _manifest_key(export: Export, hour: Hour) -> str:
    return f"hours/{export.name}-{hour}.json"


def _replace_manifest(export: Export, hour: Hour, manifest: _Manifest, superseded: Sequence[HourExport]) -> None:
    """Deletes before the caller uploads: until a rerun, a crash leaves rows missing rather than doubled."""
    stem, key = f"{export.name}-{hour}", _manifest_key(export, hour)
    earlier = _read_manifest(export, key)
    files = earlier.files.union(*(attempt.files for attempt in superseded))
    rejects = earlier.rejects.union(*(attempt.rejects for attempt in superseded))
    export.table.delete(files - manifest.files | _half_written(export.table, files, stem))
    export.table.delete_empty_folders(files - manifest.files)  # a folder's name is a value too
    export.state.delete(rejects - manifest.rejects | _half_written(export.state, {key, *rejects}, stem))
    if manifest != earlier:
        export.state.write(key, msgspec.json.encode(manifest, order="deterministic"))


def _half_written(store: Store, keys: set[str], stem: str) -> set[str]:
    """The hidden files that a killed run left beside those keys. A live run that loses one uploads it again."""
    if not isinstance(store, LocalStore):  # an S3 object appears whole or not at all
        return set()
    folders = {key.rpartition("/")[0] for key in keys}
    return {file.key for folder in folders for file in store.files(folder, f".{stem}") if file.key.endswith(".tmp")}


def _read_manifest(export: Export, key: str) -> _Manifest:
    try:
        manifest = msgspec.json.decode(export.state.read(key), type=_Manifest)
    except FileVanishedError:
        return _Manifest()
    except msgspec.DecodeError:
        manifest = None
    if manifest is None or any({"", ".."} & set(key.split("/")) for key in manifest.files | manifest.rejects):
        raise StorageError(
            f"{export.state.url_of(key)} is damaged. Delete it and the export's files of that hour, then run again."
        )
    return manifest


def hourly_exports(exports: Mapping[str, ExportSettings], event_columns: Collection[str]) -> Iterator[Export]:
    """The exports that are built from `events`, as opposed to those that only `cx-pipeline partition` writes.

    Each is checked in full, so that a mistake shows when the settings load and not in every hour's run.
    """
    for name, settings in exports.items():
        if settings.hourly is False:
            continue
        export = Export(name, settings)
        reason = _why_not_hourly(export, event_columns)
        if reason is None:
            try:
                check_hourly_name(name, {})  # the settings could not always tell that it is an asset
            except ValueError as error:
                raise SettingsError(f"{error}, or set hourly = false.") from None
            export.assembler(from_events=True)
            yield export
        elif settings.hourly or not settings.batch_dir:  # only the stream needs a batch_dir
            raise SettingsError(
                f'exports.{name} cannot be fed from events: {reason}. Set json_objects = ["Payload"] or, '
                "if it is only for `cx-pipeline partition`, set a batch_dir and hourly = false."
            )


def _why_not_hourly(export: Export, event_columns: Collection[str]) -> str | None:
    entries = export.settings.json_objects
    if not entries and not all(map(is_message_part, export.schema.root.fields.values())):
        return "without json_objects, nothing fills its schema"
    with naming_setting(f"exports.{export.name}.json_objects"):
        variables = [parse_variable(entry) for entry in entries if isinstance(entry, str)]
    absent = [variable for variable in variables if not is_event_variable(variable, event_columns)]
    return f"an event has no {absent[0]}" if absent else None
