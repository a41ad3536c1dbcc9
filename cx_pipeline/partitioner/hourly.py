"""An export of one hour of events, which replaces that hour's earlier files and no others."""

import tempfile
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import msgspec
import polars as pl

from cx_pipeline.errors import FileVanishedError, StorageError
from cx_pipeline.hours import Hour
from cx_pipeline.partitioner.export import Export
from cx_pipeline.partitioner.files.rejects import rejects_key
from cx_pipeline.partitioner.files.spool import Spool
from cx_pipeline.partitioner.files.uploader import Upload, move_all
from cx_pipeline.partitioner.pipeline import Pipeline
from cx_pipeline.partitioner.records.from_events import event_messages
from cx_pipeline.partitioner.records.messages import BATCH_BYTES, BATCH_MESSAGES
from cx_pipeline.partitioner.tally import Tally
from cx_pipeline.storage.local import explained_os_errors


@dataclass(frozen=True)
class HourExport:
    tally: Tally
    files: list[str]
    """All that now hold the hour, as keys below the table's location."""
    rejects: list[str]
    """The URLs of the hour's rejects files."""

    @property
    def partitions(self) -> list[dict[str, str]]:
        folders = sorted({tuple(key.split("/")[:-1]) for key in self.files})
        return [dict(level.split("=") for level in levels) for levels in folders]


class _Claim(msgspec.Struct):
    """Every key that may hold rows of an hour. It is written before they are, so no crash leaves a file unknown."""

    files: set[str] = set()
    rejects: set[str] = set()


def export_hour(export: Export, hour: Hour, batches: Iterable[pl.DataFrame]) -> HourExport:
    """Each batch has the fixed columns of `events`, its partition values, and `payload` as JSON text.

    The destination is untouched until every batch has been written locally.
    """
    assembler = export.assembler()
    with _scratch_folder(export) as folder:
        spool = _HourSpool(Path(folder), export, hour)
        with closing(Pipeline(export, assembler, spool)) as pipeline:
            for batch in batches:
                rows = 1 + BATCH_BYTES * len(batch) // (int(batch.estimated_size()) + 1)
                for events in batch.iter_slices(min(rows, BATCH_MESSAGES)):
                    pipeline.add(event_messages(events, assembler.variables))
        _publish(export, hour, spool)
    rejects = [export.state.url_of(key) for key in sorted(spool.claim.rejects)]
    return HourExport(pipeline.tally, sorted(spool.claim.files), rejects)


def _scratch_folder(export: Export) -> tempfile.TemporaryDirectory[str]:
    parent = Path(export.settings.batch_dir or tempfile.gettempdir())
    with explained_os_errors("write to", parent):
        parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix="cx_pipeline-hour-", dir=parent)


class _HourSpool(Spool):
    """Numbers the files from 0 in each folder, so that a rerun writes over its earlier self."""

    def __init__(self, folder: Path, export: Export, hour: Hour) -> None:
        self.uploads: list[Upload] = []
        self.claim = _Claim()
        self._folder, self._export, self._hour = folder, export, hour
        self._counts: Counter[str] = Counter()

    def new_file(self, partition: str) -> Path:
        key = f"{partition}/{self._export.name}-{self._hour}-{self._counts[partition]}.parquet".lstrip("/")
        self._counts[partition] += 1
        self.claim.files.add(key)
        self.uploads.append(Upload(self._folder / str(len(self.uploads)), self._export.table, key))
        return self.uploads[-1].path

    def new_rejects_file(self) -> Path:
        key = rejects_key(self._export.name, f"{self._hour}-{len(self.claim.rejects)}")
        self.claim.rejects.add(key)
        self.uploads.append(Upload(self._folder / str(len(self.uploads)), self._export.state, key))
        return self.uploads[-1].path

    def finished(self, path: Path) -> None:
        """The hour's files are published together."""


def _publish(export: Export, hour: Hour, spool: _HourSpool) -> None:
    """Deletes before it uploads: until a rerun, a crash leaves rows missing rather than doubled."""
    key = f"hours/{export.name}-{hour}.json"
    earlier, claim = _read_claim(export, key), spool.claim
    export.table.delete(earlier.files - claim.files)
    export.state.delete(earlier.rejects - claim.rejects)
    if claim != earlier:
        export.state.write(key, msgspec.json.encode(claim, order="deterministic"))
    move_all(spool.uploads)


def _read_claim(export: Export, key: str) -> _Claim:
    try:
        claim = msgspec.json.decode(export.state.read(key), type=_Claim)
    except FileVanishedError:
        return _Claim()
    except msgspec.DecodeError:
        claim = None
    if claim is None or any({"", ".."} & set(key.split("/")) for key in claim.files | claim.rejects):
        raise StorageError(
            f"{export.state.url_of(key)} is damaged. Delete it and the export's files of that hour, then run again."
        )
    return claim
