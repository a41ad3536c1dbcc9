"""Sends each document down the fastest path that is exact for it, learning the paths as documents arrive."""

import threading
from collections import Counter
from collections.abc import Collection, Iterator

import polars as pl

from cx_pipeline.flatten.decoding.repeats import Cut, distinct_values, find_cut
from cx_pipeline.flatten.decoding.rows import decode_rows, frame_of
from cx_pipeline.flatten.decoding.shapes import Outline, learn_shapes, outline_of
from cx_pipeline.flatten.decoding.strict_json import parse_objects
from cx_pipeline.flatten.decoding.vectorised import ShapeDecoder, slices
from cx_pipeline.flatten.fields import RARE, ROW

FEWEST_VECTORISED = 400
"""For fewer rows, the row parser is done before a shape is learnt and compiled."""

_SAMPLE_ROWS = 128
_SAMPLE_BYTES = 1 << 20
_MOST_OUTLINES = 2048
_ROW_PARSER_ROWS = 4096
_ROW_PARSER_BYTES = 4 << 20


class Decoder:
    """For one stream of documents that resemble each other, such as an application's payloads. Thread-safe."""

    def __init__(self, root: str, envelope_paths: Collection[str] = ()) -> None:
        """The fields at `envelope_paths` (lower case) always get columns, and keep 4 and 4.0 apart."""
        self._root = root
        self._envelope_paths = envelope_paths
        self._lock = threading.Lock()
        self._cut: Cut | None = None
        self._cut_chosen = False
        self._outlines: Counter[Outline] = Counter()
        self._shapes: list[ShapeDecoder] = []
        self._failed_lessons = 0
        self._lessons_to_skip = 0

    def decode(self, texts: pl.Series) -> list[pl.DataFrame]:
        """Frames that hold each text once, with its position in the column `row`."""
        waiting = pl.DataFrame({"text": texts}).with_row_index(ROW)
        frames: list[pl.DataFrame] = []
        if len(texts) >= FEWEST_VECTORISED:
            waiting = self._decode_vectorised(waiting, frames)
        frames.extend(self._decode_rows(waiting))
        return frames

    def decode_in_order(self, texts: pl.Series) -> pl.DataFrame:
        """One frame, row for row."""
        frames = self.decode(texts)
        whole = frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal").sort(ROW)
        return whole.drop(ROW)

    def _decode_rows(self, waiting: pl.DataFrame) -> Iterator[pl.DataFrame]:
        start = 0
        for texts in slices(waiting["text"], _ROW_PARSER_BYTES, _ROW_PARSER_ROWS):
            yield decode_rows(texts, self._root, self._envelope_paths).hstack([waiting[ROW].slice(start, len(texts))])
            start += len(texts)

    def _decode_vectorised(self, waiting: pl.DataFrame, frames: list[pl.DataFrame]) -> pl.DataFrame:
        """Adds to `frames`, and returns the rows that are left."""
        halves = _Halves(waiting, self._choose_cut(waiting["text"]), self._root)
        shapes = self._shapes
        halves.decode_with(shapes, frames)
        while (left := len(halves.waiting)) >= FEWEST_VECTORISED and self._learn(halves.waiting["varying"], shapes):
            shapes = self._shapes
            halves.decode_with(shapes, frames)
            if len(halves.waiting) * 4 > left * 3:
                self._failed_lessons += 1
                self._lessons_to_skip = 2**self._failed_lessons
        return halves.waiting

    def _choose_cut(self, texts: pl.Series) -> Cut | None:
        with self._lock:
            if not self._cut_chosen and not self._envelope_paths:
                self._cut, self._cut_chosen = find_cut(_sample(texts)), True
            return self._cut

    def _learn(self, missed: pl.Series, tried: list[ShapeDecoder]) -> bool:
        """True when there are shapes other than those tried."""
        with self._lock:
            if self._shapes is not tried:
                return True
            if self._lessons_to_skip or len(self._outlines) > _MOST_OUTLINES:
                self._lessons_to_skip = max(0, self._lessons_to_skip - 1)
                return False
            self._outlines.update(filter(None, map(outline_of, filter(None, parse_objects(_sample(missed))))))
            shapes = learn_shapes(self._outlines, mix_numbers=not self._envelope_paths)
            self._shapes = [ShapeDecoder(shape, self._root) for shape in shapes]
            return True


class _Halves:
    """Documents on their way through the shapes, each cut into a varying and a repeating half."""

    def __init__(self, documents: pl.DataFrame, cut: Cut | None, root: str) -> None:
        self._repeated: pl.DataFrame | None = None
        if cut is None:
            self.waiting = documents.with_columns(varying="text")
            return
        varying, repeating = cut.split(documents["text"])
        distinct, positions = distinct_values(repeating)
        objects = cut.as_objects(distinct)
        self._parsed = parse_objects(objects)
        self._repeated = frame_of([parsed or {} for parsed in self._parsed], objects, root)
        self._repeated.columns = [
            f"{name}_repeated" if name.startswith(RARE) else name for name in self._repeated.columns
        ]
        self.waiting = documents.hstack([varying.alias("varying"), positions.alias("repeated")])

    def decode_with(self, shapes: list[ShapeDecoder], frames: list[pl.DataFrame]) -> None:
        for shape in shapes:
            if len(self.waiting) * 4 < FEWEST_VECTORISED:
                return
            accepted, frame = shape.decode(self._candidates(shape))
            if frame.height:
                taken = self.waiting.filter(accepted)
                if self._repeated is not None and self._repeated.width:
                    repeated = self._repeated[taken["repeated"]]
                    frame = frame.hstack([column for column in repeated if column.null_count() < len(column)])
                frames.append(frame.hstack([taken[ROW]]))
                self.waiting = self.waiting.filter(~accepted)

    def _candidates(self, shape: ShapeDecoder) -> pl.Series:
        """The varying halves; null where the other half is no object or may repeat one of the shape's keys."""
        if self._repeated is None:
            return self.waiting["varying"]
        unfit = [
            index for index, parsed in enumerate(self._parsed) if not (parsed and shape.top_keys.isdisjoint(parsed))
        ]
        if not unfit:
            return self.waiting["varying"]
        return self.waiting.select(pl.when(pl.col("repeated").is_in(unfit)).then(None).otherwise("varying")).to_series()


def _sample(texts: pl.Series) -> pl.Series:
    # At random: every nth row could fall in step with a rota of event types.
    sample = texts.sample(min(_SAMPLE_ROWS, len(texts)), seed=0)
    return next(slices(sample, _SAMPLE_BYTES))
