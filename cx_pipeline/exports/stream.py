"""Runs an export on JSON Lines, from files or from standard input."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from cx_pipeline.errors import SettingsError, UsageError
from cx_pipeline.exports.export import Export
from cx_pipeline.exports.files.rejects import rejects_key
from cx_pipeline.exports.files.staging import BatchFolder
from cx_pipeline.exports.files.uploader import Upload, uploading_in_background
from cx_pipeline.exports.json_lines import STANDARD_INPUT, Lines, read_lines
from cx_pipeline.exports.records.dimensions import RunawayDimensionError
from cx_pipeline.exports.records.from_lines import LineDecoder
from cx_pipeline.exports.schema.codec import RecordError
from cx_pipeline.exports.writer import ExportWriter

_LONGEST_BUFFERING_SECONDS = 1.0


class Stream:
    """Setting `stop` ends `run` as the end of the input would."""

    def __init__(self, export: Export, notify: Callable[[str], None], *, bare_records: bool = False) -> None:
        if export.settings.batch_dir is None:
            raise SettingsError(f"exports.{export.name} has no batch_dir. Set it to a local folder for open files.")
        assembler = export.assembler(bare_records=bare_records)
        self._export = export
        self._notify = notify
        self._tick = min(export.settings.ticker_interval, export.settings.max_file_age)
        self._file_finished = threading.Event()
        self._folder = BatchFolder(Path(export.settings.batch_dir), self._file_finished.set)
        self._decoder = LineDecoder(
            assembler.variables,
            assembler.embeddable,
            bare_records=bare_records,
            every_digit=export.schema.has_exact_decimals,
        )
        self._writer = ExportWriter(export, assembler, self._folder)
        self.counts = self._writer.counts
        self.stop = threading.Event()

    def run(self, paths: Sequence[Path]) -> None:
        """Reads standard input when there are no paths."""
        for path in paths:  # checked up front, because a rerun after half the files would duplicate their rows
            if path != STANDARD_INPUT and (path.is_dir() or not path.exists()):
                raise UsageError(f"{path} is not a file. Name files of JSON Lines, or none to read standard input.")
        with self._folder.locked_for(self._export.name):
            for path in self._folder.recover():
                self._notify(f"An earlier run was killed: {path} was cut short, and its rows are not in the table.")
            with (
                uploading_in_background(self._pending, self._file_finished, self._tick, self._notify),
                closing(self._writer),
            ):
                self._consume(lines for path in paths or [STANDARD_INPUT] for lines in read_lines(path, self.stop))

    def _consume(self, batches: Iterable[Lines]) -> None:
        last_tick = last_write = time.monotonic()
        for lines in batches:
            if lines.texts:
                self._add(lines)
            now = time.monotonic()
            if now - last_tick >= self._tick:
                self._writer.finish_older_than(self._export.settings.max_file_age)
                last_tick = now
            if lines.is_idle or now - last_write >= _LONGEST_BUFFERING_SECONDS:
                self._writer.start_writing()
                last_write = now

    def _add(self, lines: Lines) -> None:
        messages = self._decoder.decode(lines)
        try:
            self._writer.add(messages)
        except RunawayDimensionError as error:
            # A pipe cannot be read twice, so these lines are saved as rejects before the run stops.
            self._writer.reject(messages, dict.fromkeys(range(messages.count), RecordError(str(error))))
            raise RunawayDimensionError(
                f"{error} Lines {lines.numbers[0]} to {lines.numbers[-1]} of {lines.source} went to the rejects, "
                "and reading stopped there."
            ) from None

    def _pending(self) -> list[Upload]:
        export = self._export
        return [
            *(Upload(path, export.table, key) for path, key in self._folder.done_files().items()),
            *(Upload(path, export.state, rejects_key(export.name, path.stem)) for path in self._folder.done_rejects()),
        ]
