"""JSON: one record on each line, or documents from which a path picks the records."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import Any

from cx_pipeline.catalog.formats import json_format
from cx_pipeline.catalog.shapes import Fields, Shape, merged_fields, widened
from cx_pipeline.crawler.description import Description, OtherFormatError
from cx_pipeline.crawler.sampling import MOST_DOCUMENT_CHARACTERS, MOST_RECORDS, Excerpt, Sample
from cx_pipeline.errors import UsageError
from cx_pipeline.fields.id_keys import looks_like_id
from cx_pipeline.fields.kinds import kind_of

_STEP = re.compile(
    r"""(?P<all> \.\* | \[\*\] ) | \[ (?P<index> [0-9]{1,9} ) \]
      | \. (?P<name> [^.\[\]*\s]+ ) | \[' (?P<single> [^']* ) '\] | \[" (?P<double> [^"]* ) "\]""",
    re.VERBOSE,
)

_DEEPEST = 32
_TYPES = {"long": "bigint", "double": "double", "boolean": "boolean"}
_GAP = re.compile(r"[\s,]*")
_NOT_LINES = "Athena reads JSON only as one record on each line. Glue's jobs can read this layout."
_decoder = json.JSONDecoder()


class JsonPath:
    """The part of JSONPath that Glue's classifiers accept."""

    def __init__(self, text: str) -> None:
        self._text = text = text.strip()
        self._steps: list[str | int | None] = []
        """A key, an index, or None for every member."""
        position = int(text.startswith("$"))
        while position and (step := _STEP.match(text, position)):
            kind = str(step.lastgroup)
            self._steps.append(None if kind == "all" else int(step[kind]) if kind == "index" else step[kind])
            position = step.end()
        if not position or position < len(text):
            raise UsageError(
                f"{text!r} is not a JSON path (see character {position + 1}). Start with $, and go on with .name, "
                "['name'], [0] or [*], as in $.records[*]."
            )

    def __str__(self) -> str:
        return self._text

    @property
    def is_root(self) -> bool:
        return not self._steps

    def find(self, document: Any) -> list[Any]:
        values = [document]
        for step in self._steps:
            values = [child for value in values for key, child in _children(value) if step in (None, key)]
        return values


def _children(value: Any) -> list[tuple[str | int, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list) else []


class JsonClassifier:
    def __init__(self, path: str = "$", classification: str = "json") -> None:
        self._path = JsonPath(path)
        self._classification = classification

    def __call__(self, sample: Sample) -> Description:
        documents, notes = _lines(sample.start)
        if not documents and sample.starts_with("{", "["):
            documents, notes = _documents(sample.document), [_NOT_LINES]
        picked = (value for document in documents for value in self._path.find(document))
        values = (item for value in picked for item in (value if isinstance(value, list) else [value]))
        records = list(islice((value for value in values if isinstance(value, dict)), MOST_RECORDS))
        if not (fields := merged_fields(_members(record, 1) for record in records)):
            raise OtherFormatError(f"It is JSON with no object that has keys at {self._path}." if documents else "")
        heeds_case = any(_has_case_twins(record, 1) for record in records)
        if self._path.is_root:
            in_array = isinstance(documents[0], list)
            return Description(
                json_format(self._classification, "$[*]" if in_array else "", heeds_case=heeds_case), fields, notes
            )
        notes.append("Athena does not apply a JSON path. Glue's jobs do.")
        return Description(json_format(self._classification, str(self._path), heeds_case=heeds_case), fields, notes)


def _lines(excerpt: Excerpt) -> tuple[list[Any], list[str]]:
    """The objects, if most lines are one and the others do not frame them as a document."""
    objects, broken = [], []
    for number, text in excerpt.lines:
        try:
            value = _decoder.decode(text)
        except (ValueError, RecursionError):
            value = None
        if isinstance(value, dict):
            objects.append(value)
        else:
            broken.append(number)
    if len(objects) < len(broken) or excerpt.lines[0][1].rstrip().endswith(("[", "{")):
        return [], []
    return objects, ["Some lines are not JSON objects, and Athena fails a query that meets one."] if broken else []


def _documents(excerpt: Excerpt) -> list[Any]:
    text = "\n".join(excerpt.texts).lstrip()
    if not excerpt.is_whole and text.startswith("["):  # the items before the cut will do
        with suppress(ValueError, RecursionError):
            return [list(islice(_values(text, 1, may_be_cut=True), MOST_RECORDS))]
    try:
        return list(islice(_values(text, 0, may_be_cut=not excerpt.is_whole), MOST_RECORDS))
    except (ValueError, RecursionError) as error:
        if not excerpt.is_whole:
            raise OtherFormatError(f"No JSON record ends in its first {MOST_DOCUMENT_CHARACTERS >> 20} MB.") from None
        if isinstance(error, json.JSONDecodeError):
            line = excerpt.lines[error.lineno - 1][0]
            raise OtherFormatError(f"It starts like JSON, and line {line} breaks that: {error.msg}.") from None
        raise OtherFormatError("It starts like JSON, but is nested too deeply or has too long a number.") from None


def _values(text: str, position: int, may_be_cut: bool) -> Iterator[Any]:
    is_first = True
    while (gap := _GAP.match(text, position)) and gap.end() < len(text):
        try:
            value, position = _decoder.raw_decode(text, gap.end())
        except ValueError:
            if may_be_cut and not is_first:
                return
            raise
        is_first = False
        yield value


def _members(record: dict[str, Any], depth: int) -> Fields:
    return {key: _shape(value, depth + 1) for key, value in record.items()}


def _has_case_twins(value: Any, depth: int) -> bool:
    """Unless it is told to heed case, the JSON SerDe fails a query at an object with both `id` and `ID`."""
    if isinstance(value, dict) and len(set(map(str.lower, value))) < len(value):
        return True
    return depth <= _DEEPEST and any(_has_case_twins(child, depth + 1) for _, child in _children(value))


def _shape(value: Any, depth: int) -> Shape:
    if value is None:
        return None
    if depth > _DEEPEST:
        return "string"
    if isinstance(value, dict):
        return "map<string,string>" if any(map(looks_like_id, value)) else _members(value, depth) or None
    if isinstance(value, list):
        return [reduce(widened, (_shape(item, depth + 1) for item in value[:MOST_RECORDS]), None)]
    return _TYPES.get(kind_of(value), "string")
