"""Looks inside a log archive's three JSON strings, application by application."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import polars as pl

from cx_pipeline.archive.reading import ArchiveReader
from cx_pipeline.crawler.classifiers.logs import known_format
from cx_pipeline.crawler.sampling import evenly
from cx_pipeline.crawler.structure import Structure
from cx_pipeline.errors import FileVanishedError, UnreadableFileError
from cx_pipeline.fields.columns import FieldColumns
from cx_pipeline.fields.id_keys import object_above_id
from cx_pipeline.fields.kinds import EMPTY_LIST, ROW, Field
from cx_pipeline.fields.paths import parse_path
from cx_pipeline.flatten.field_counts import FieldCounts
from cx_pipeline.flatten.pieces import APPLICATION, Piece, decode_batch, path_of_key
from cx_pipeline.privacy.masks import BUILT_IN
from cx_pipeline.settings.classifiers import RAW_DATA
from cx_pipeline.settings.fields import FieldSettings
from cx_pipeline.storage import Store, StoredFile

_MOST_FILES = 20
_MOST_EVENTS = 100_000
_LINES_KEPT = 100
_MOST_TEXT_FIELDS = 20
_LIKE_A_LOG_LINE = r"\S+ +\S+ +\S|\w:\w+:"


@dataclass(frozen=True)
class LogField:
    """A text field whose values are in a known log format."""

    field: str
    classification: str
    pattern: str
    match_rate: float


@dataclass(frozen=True)
class Application:
    name: str | None
    events: int
    """In the sample."""
    unparsed: int
    """The events whose payload is no JSON object, and goes to `raw_data`."""
    fields: dict[str, dict[str, int]]
    """For each path, the number of values of each kind, commonest first."""
    conflicts: list[str]
    """The paths with kinds that cannot share a column."""
    id_keyed: list[str]
    log_fields: list[LogField]
    sensitive: dict[str, list[str]]
    """For each built-in mask, the paths in which it finds something."""


def describe_applications(
    store: Store, files: Sequence[StoredFile], notes: list[str]
) -> tuple[list[Application], Structure]:
    """Busiest first. Files that cannot be read are added to `notes`."""
    sample, structure = _ApplicationSample(), Structure()
    for piece in sampled_pieces(store, files, notes):
        sample.add(piece)
        structure.add(piece.cells[-1])
    return sample.applications(), structure


def sampled_pieces(store: Store, files: Sequence[StoredFile], notes: list[str]) -> Iterator[Piece]:
    chosen = evenly([file for file in files if not file.cold], _MOST_FILES)
    for file in chosen:
        try:
            with closing(ArchiveReader(store).batches([file])) as batches:
                batch = next(batches, None)
        except (UnreadableFileError, FileVanishedError) as error:
            notes.append(str(error))
            continue
        if batch is not None:
            # At random, since events often take turns and a fixed step could miss an application altogether.
            some = pl.int_range(len(batch.rows), eager=True).shuffle(seed=0).head(_MOST_EVENTS // len(chosen)).sort()
            yield decode_batch(batch.rows.take(some.to_arrow()))


class _ApplicationSample:
    """Adds what a build does not need to `FieldCounts`: numbers of events, and text that may be log lines."""

    def __init__(self) -> None:
        self._field_counts = FieldCounts(FieldSettings(), FieldColumns(), most_owners=_MOST_EVENTS, keep_skipped=True)
        self._events: Counter[str | None] = Counter()
        self._unparsed: Counter[str | None] = Counter()
        self._lines: dict[str | None, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._sensitive: dict[str | None, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))

    def add(self, piece: Piece) -> None:
        usage, applications = piece.usage(), piece.application_of_rows()
        self._field_counts.add(usage, len(piece))
        self._events.update(applications)
        for group, field, values in usage.records[["group", "field", "values"]].tolist():
            self._unparsed[usage.applications[group]] += values if usage.keys[field] == RAW_DATA else 0
        is_text = pl.col("key").str.starts_with("string:") | (pl.col("key") == RAW_DATA)
        for cells in piece.cells:
            values = cells.to_frame()
            self._note_sensitive(values.with_columns(applications[values[ROW]]))
            lines = values.filter(is_text, pl.col("text").str.contains(_LIKE_A_LOG_LINE))
            grouped = lines.group_by(applications[lines[ROW]], "key", maintain_order=True)
            for application, key, texts in grouped.agg(pl.head("text", _LINES_KEPT)).iter_rows():
                self._lines[application][key if key == RAW_DATA else Field.from_key(key).path] += texts

    def _note_sensitive(self, values: pl.DataFrame) -> None:
        is_harmless = pl.col("key").str.contains(f"^(boolean:|{EMPTY_LIST}:|timestamp$|source_file$)")
        values = values.filter(~is_harmless).drop(ROW).unique()
        paths = {key: path_of_key(key) for key in values["key"].unique()}
        keys = values["key"].replace_strict(
            {key: parse_path(path)[-1] for key, path in paths.items()}, return_dtype=pl.String
        )
        texts = (
            values["key"].replace_strict(paths, return_dtype=pl.String) + " " + values["text"]
        )  # a key can be one too
        for name, mask in BUILT_IN.items():
            masked, texts = texts, mask.replace(texts, keys)
            for key, application in values.filter(masked != texts).select("key", APPLICATION).unique().iter_rows():
                self._sensitive[application][name].add(object_above_id(paths[key]) or paths[key])

    def applications(self) -> list[Application]:
        counts, id_keyed = self._field_counts.by_application(), self._field_counts.id_keyed_by_application()
        return [
            self._application(name, counts.get(name, {}), id_keyed.get(name, set()))
            for name, _ in self._events.most_common()
        ]

    def _application(self, name: str | None, counts: dict[Field, int], id_keyed: set[str]) -> Application:
        fields: dict[str, dict[str, int]] = defaultdict(dict)
        for field, values in sorted(counts.items(), key=lambda item: (item[0].path, -item[1])):
            fields[field.path][field.kind] = values
        texts = sorted(self._lines[name].items(), key=lambda item: -len(item[1]))[:_MOST_TEXT_FIELDS]
        fits = [(path, known_format(evenly(lines, _LINES_KEPT))) for path, lines in texts]
        return Application(
            name,
            self._events[name],
            self._unparsed[name],
            dict(fields),
            [path for path, kinds in fields.items() if kinds_conflict(set(kinds))],
            sorted(id_keyed),
            [
                LogField(path, fit.format.classification, fit.format.pattern, fit.match_rate)
                for path, fit in fits
                if fit
            ],
            {mask: sorted(paths) for mask, paths in self._sensitive[name].items()},
        )


def kinds_conflict(kinds: set[str]) -> bool:
    """Whole numbers go into a column of fractions, and an empty list into any list's."""
    if any(kind.startswith("list<") for kind in kinds - {EMPTY_LIST}):
        kinds = kinds - {EMPTY_LIST}
    return len({kind.replace("long", "double") for kind in kinds}) > 1
