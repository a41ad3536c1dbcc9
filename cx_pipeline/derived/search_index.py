"""A Bloom filter of the words in each `events` file, so that a search can pass over files that lack a word.

Each filter is a file of its own, whose tag names the file that it describes. Data files never change, so a filter is
never out of date, and a file that has none is simply read.
"""

import re
import string
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import polars as pl
import pyarrow as pa

from cx_pipeline.concurrency import map_ahead
from cx_pipeline.derived.table import DownstreamTable, Inputs
from cx_pipeline.errors import CxError
from cx_pipeline.fields.escapes import readings
from cx_pipeline.fields.fixed_columns import TEXT_COLUMNS
from cx_pipeline.fields.kinds import holds_text
from cx_pipeline.flatten.cells import as_arrow, buffers_of
from cx_pipeline.flatten.kernels.interface import Words
from cx_pipeline.flatten.kernels.machine_code import call
from cx_pipeline.hours import team_of
from cx_pipeline.lake.cleanup import missing_files
from cx_pipeline.lake.data_files import FileWriter
from cx_pipeline.lake.errors import explained_engine_errors
from cx_pipeline.lake.growth import Growth
from cx_pipeline.lake.read import Selection
from cx_pipeline.lake.stored_columns import run_together, stored_row_groups, texts_in
from cx_pipeline.lake.table import Snapshot, Table
from cx_pipeline.lake.transaction import Update
from cx_pipeline.plain_text import json_unescaped
from cx_pipeline.run_context import RunContext

SEARCH_INDEX = "search_index"

_MOST_SHARE = 0.09  # of the data file's size
_MOST_FILL = 0.25  # a filter is halved while no more of its bits would be set
_GROUP_BLOCKS = 8192
_MOST_THREADS = 4
_MOST_DECODED_BYTES = 4 << 20

_WORD_CHARACTERS = f"{string.ascii_letters}{string.digits}."
_AS_ASCII = str.maketrans("\u212a\u017f", "ks")
"""The two other letters that equal an ASCII one when case is ignored."""

_HIDES_A_LETTER = r"""(?x) [\u212a\u017f] | [%\\] (?i-u:
    (?:25|5c|u0025|u005c|\\)* (?: (?:u00)? (?:2e|3[0-9]|[46][1-9a-f]|[57][0-9a]) | u212a | u017f )
    | (?:25)* (?:c5|84) [%\\] [u0-9c]* (?:bf|aa)
)"""
"""An escaped letter, digit or dot. The kernel deals with all other escapes, which only ever end a word."""


class _SearchIndex(DownstreamTable):
    def schema(self, upstream: Snapshot) -> Mapping[str, pl.DataType]:
        return {"block": pl.Int64()}

    def write_rows(self, context: RunContext, writer: FileWriter, inputs: Inputs) -> int:
        return self._write_filters(writer, inputs, inputs.upstream.files_of(inputs.period))

    def write_part(self, context: RunContext, writer: FileWriter, inputs: Inputs, keys: list[str]) -> int:
        return self._write_filters(writer, inputs, keys)

    def write(self, context: RunContext, plan: Inputs) -> Update | None:
        own, wanted = self.table(context).snapshot, plan.upstream.files_of(plan.period)
        stored = own.files_of(plan.period)
        if plan.force or not stored or own.was_edited(plan.period):
            return super().write(context, plan)
        lost = missing_files(own, stored)
        kept = {key: tag for key in stored if key not in lost and (tag := own.log.files[key].tag) in wanted}
        with FileWriter(own.table, plan.period, plan.base) as writer, explained_engine_errors(context.events.store.url):
            rows = self._write_filters(writer, plan, sorted(set(wanted) - set(kept.values())))
        rows += int(own.bounds(list(kept))["len"].sum())
        return self._update(plan, writer, [key for key in stored if key not in kept], rows, Growth())

    def _write_filters(self, writer: FileWriter, inputs: Inputs, keys: Sequence[str]) -> int:
        events, (parts, rest) = inputs.upstream, inputs.parts_of(keys)
        writer.adopt([file for part in parts for file in part.files])

        def write(key: str) -> int:
            blocks = pl.LazyFrame({"block": _filter_of(events, key).view(np.int64)})
            return writer.write(team_of(key), blocks, _GROUP_BLOCKS, tag=key)

        largest_first = sorted(rest, key=events.size, reverse=True)
        written = map_ahead(write, largest_first, min(pl.thread_pool_size(), _MOST_THREADS))
        return sum(written) + sum(part.rows for part in parts)


SEARCH_INDEX_TABLE = _SearchIndex(
    name=SEARCH_INDEX,
    description="One row for each block of a Bloom filter, which tells `find` and `search` the words in a file.",
    group="search",
    digest="1",
    changes_answers=False,
    columns={"block": "64 bits of the filter of one file of `events`."},
)


def text_columns(file: Selection) -> dict[str, str]:
    """The columns whose words are indexed, each with its kind."""
    kinds = ((name, file.snapshot.field_columns.by_name[name].kind) for name in file.field_columns)
    return TEXT_COLUMNS | {name: kind for name, kind in kinds if holds_text(kind)}


def _filter_of(events: Snapshot, key: str) -> Words:
    size = max(1, int(_MOST_SHARE * events.size(key)) // 8)
    step = 1 << max(0, size.bit_length() - 6)  # so that it can be halved often
    blocks, names, decoded = np.zeros(size // step * step, np.uint64), text_columns(Selection(events, [key])), 0
    for group in stored_row_groups(events, key, names):
        arrays = [texts for array in group.arrays(names).values() for texts in texts_in(array)]
        for texts, hides in zip(arrays, run_together(arrays).str.contains(_HIDES_A_LETTER), strict=True):
            _add(texts, key, blocks)
            if hides:
                hiding = (all_texts := pl.Series(texts)).filter(all_texts.str.contains(_HIDES_A_LETTER)).unique()
                if (decoded := decoded + int(hiding.str.len_bytes().sum())) > _MOST_DECODED_BYTES:
                    return ~np.zeros(1, np.uint64)  # it has every word
                _add(_as_words(one for text in hiding for one in _spellings(text)), key, blocks)
    while len(blocks) % 2 == 0 and np.bitwise_count(halved := blocks[::2] | blocks[1::2]).mean() <= 64 * _MOST_FILL:
        blocks = halved
    return blocks


def _spellings(text: str) -> set[str]:
    """A column of JSON has one more layer of escapes than its texts."""
    found = readings(text) | readings(json_unescaped(text))
    return found | {one.translate(_AS_ASCII) for one in found}


def _as_words(texts: Iterable[str]) -> pa.StringArray:
    return as_arrow(pl.Series(list(texts), dtype=pl.String))


def _add(texts: pa.StringArray, key: str, blocks: Words) -> None:
    """Each file has its own salt, so that a word is not wrongly suspected in all files that are alike."""
    call("words.add", *buffers_of(texts), zlib.crc32(key.encode()), blocks)


def whole_words(text: str, *, open_start: bool = False, open_end: bool = False) -> str:
    """A token or a part of one, less any word at its ends that may go on in the text around it."""
    text = text.translate(_AS_ASCII)
    text = text.lstrip(_WORD_CHARACTERS) if open_start or text.startswith(".") else text
    text = text.rstrip(_WORD_CHARACTERS) if open_end or text.endswith(".") else text
    return text if re.search("[A-Za-z0-9]", text) else ""


class SearchIndex:
    """Whatever is wrong with it only means that more files are read."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def lacking(self, keys: Sequence[str], texts: Iterable[str]) -> dict[str, set[str]]:
        """For each of those `events` files, the texts that have a word which it lacks."""
        lacking: dict[str, set[str]] = {key: set() for key in keys}
        words = {text: _as_words([text]) for text in texts if text}
        with suppress(CxError, pl.exceptions.PolarsError), explained_engine_errors(self._table.store.url):
            if words and (index := self._table.open()):
                for key, text in _lacking(index, keys, words):
                    lacking[key].add(text)
        return lacking


def _lacking(index: Snapshot, keys: Sequence[str], words: Mapping[str, pa.StringArray]) -> list[tuple[str, str]]:
    """A text makes a filter of its own. Only the blocks in which that has any bits are fetched."""
    filter_of = index.remember(SEARCH_INDEX, lambda: {file.tag: key for key, file in index.log.files.items()})
    indexed = [key for key in keys if key in filter_of]
    files, wanted, start = [filter_of[key] for key in indexed], [], 0
    for key, size in zip(indexed, index.bounds(files)["len"], strict=True):
        for text, array in words.items():
            _add(array, key, blocks := np.zeros(size, np.uint64))
            wanted += [
                (key, text, start + int(at), int(blocks.view(np.int64)[at])) for at in np.flatnonzero(blocks != 0)
            ]
        start += size
    if not wanted:
        return []
    rows = index.scan(files).select("block").with_row_index("at")
    stored = dict(rows.filter(pl.col("at").is_in([at for _, _, at, _ in wanted])).collect().iter_rows())
    return [(key, text) for key, text, at, bits in wanted if bits & ~stored.get(at, -1)]
