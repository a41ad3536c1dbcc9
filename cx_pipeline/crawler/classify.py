"""Tries the classifiers on one file: the user's in order, then the built-in ones."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from cx_pipeline.catalog.formats import PARQUET
from cx_pipeline.catalog.shapes import fields_of
from cx_pipeline.crawler.classifiers.delimited import CsvClassifier
from cx_pipeline.crawler.classifiers.json_records import JsonClassifier
from cx_pipeline.crawler.classifiers.log_tables import classify_spaced, classify_w3c
from cx_pipeline.crawler.classifiers.logs import LEAST_MATCH_RATE, GrokClassifier, classify_known_log
from cx_pipeline.crawler.classifiers.xml_rows import XmlClassifier
from cx_pipeline.crawler.description import UNKNOWN, Description, OtherFormatError
from cx_pipeline.crawler.sampling import Sample
from cx_pipeline.errors import StorageError, UnreadableFileError
from cx_pipeline.grok import Grok
from cx_pipeline.grok.library import gather_custom_patterns
from cx_pipeline.settings.crawls import CrawlClassifierSettings
from cx_pipeline.storage import Store, StoredFile
from cx_pipeline.storage.parquet_columns import local_columns

Classifier = Callable[[Sample], Description]

_NOT_UTF_8 = "Some bytes are not UTF-8, and Athena shows each as \ufffd. To keep them, save the file as UTF-8."
_PARQUET_MAGIC = b"PAR1"
_MARKUP = re.compile(r"\s*<[?!A-Za-z_]")
_JSON = re.compile(r'\s*(\[\s*)?(\{\s*("|$)|\[\s*$)')


def custom_classifier(settings: CrawlClassifierSettings) -> Classifier:
    """Raises a CxError for a pattern or path that is not valid."""
    classification = settings.classification or settings.kind
    match settings.kind:
        case "grok":
            custom_patterns = gather_custom_patterns(settings.custom_pattern_files, settings.custom_patterns)
            grok = Grok(settings.pattern, custom_patterns)
            return GrokClassifier(grok, classification, settings.min_match_rate or LEAST_MATCH_RATE)
        case "json":
            return JsonClassifier(settings.json_path, classification)
        case "xml":
            return XmlClassifier(settings.row_tag, classification)
        case "csv":
            quote = settings.quote or '"'
            return CsvClassifier(settings.delimiter, quote, settings.header, settings.columns, classification)


def classify(store: Store, file: StoredFile, custom: Sequence[Classifier]) -> Description:
    """A file that cannot be read is UNKNOWN, with the cause as its note."""
    try:
        with store.open(file.key) as stream:
            is_parquet = stream.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC
        if is_parquet:
            return _parquet(store, file)
        found = _text(sample := Sample(store, file), custom)
        is_damaged = any("\ufffd" in text for text in sample.start.texts)
        return replace(found, notes=[*found.notes, _NOT_UTF_8]) if is_damaged else found
    except (UnreadableFileError, StorageError) as error:
        return Description(UNKNOWN, notes=[str(error)])


def _parquet(store: Store, file: StoredFile) -> Description:
    try:
        with local_columns(store, file, lambda _: False) as footer:
            schema = pq.read_schema(footer)
        twins = [name for name, uses in Counter(map(str.lower, schema.names)).items() if uses > 1]
        notes = [f"Only letter case tells apart the columns called {name}. Athena reads one of them." for name in twins]
        return Description(PARQUET, fields_of(schema), notes)
    except (pa.ArrowException, OSError):
        raise UnreadableFileError(f"{file.key} is a Parquet file that is cut off or damaged. Fetch it again.") from None


def _text(sample: Sample, custom: Sequence[Classifier]) -> Description:
    if not sample.start.lines:
        return Description(UNKNOWN, notes=["It has only blank lines."])
    custom_reasons: list[str] = []
    if found := _first_fit(custom, sample, custom_reasons):
        return found
    reasons: list[str] = []
    if found := _first_fit(_built_in(sample), sample, reasons):
        passed_over = [f"A custom classifier did not fit. {reason}" for reason in custom_reasons]
        return replace(found, notes=[*found.notes, *passed_over])
    advice = "Describe it with --grok, --json-path, --row-tag or --delimiter."
    return Description(UNKNOWN, notes=[" ".join([*(custom_reasons or reasons[:1]), advice])])


def _built_in(sample: Sample) -> list[Classifier]:
    """Commas in broken JSON, in XML or in log lines do not make them CSV."""
    first_line = sample.start.lines[0][1]
    if _MARKUP.match(first_line):
        return []
    if _JSON.match(first_line) or first_line.strip() == "[":
        return [JsonClassifier()]
    return [
        JsonClassifier(),
        classify_w3c,
        CsvClassifier(needs_header=True),
        classify_spaced,
        classify_known_log,
        CsvClassifier(),
    ]


def _first_fit(classifiers: Sequence[Classifier], sample: Sample, reasons: list[str]) -> Description | None:
    for classifier in classifiers:
        try:
            return classifier(sample)
        except OtherFormatError as error:
            reasons.extend(filter(None, [str(error)]))
    return None
