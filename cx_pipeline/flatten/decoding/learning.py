"""Keeps the shapes of one stream of documents, and learns more when too many miss."""

import threading
from collections import Counter
from collections.abc import Iterator

import polars as pl

from cx_pipeline.flatten.decoding.guard import Braces
from cx_pipeline.flatten.decoding.repeats import completed
from cx_pipeline.flatten.decoding.shapes import Outline, learn_shapes, outline_of
from cx_pipeline.flatten.decoding.strict_json import parse_objects
from cx_pipeline.flatten.decoding.vectorised import ShapeDecoder

_SAMPLE_ROWS = 96
_SAMPLE_BYTES = 1 << 20
_MOST_OUTLINES = 2048


class Learner:
    """Thread-safe."""

    def __init__(self, root: str, mix_numbers: bool, braces: Braces) -> None:
        self._braces = braces
        self._root = root
        self._mix_numbers = mix_numbers
        self._lock = threading.Lock()
        self._outlines: Counter[Outline] = Counter()
        self._failed_lessons = 0
        self._lessons_to_skip = 0
        self.shapes: list[ShapeDecoder] = []

    def learn(self, missed: pl.Series, tried: list[ShapeDecoder]) -> bool:
        """True when there are now shapes other than those tried."""
        with self._lock:
            if self.shapes is not tried:
                return True
            if self._lessons_to_skip or len(self._outlines) > _MOST_OUTLINES:
                self._lessons_to_skip = max(0, self._lessons_to_skip - 1)
                return False
            # Each lesson looks at more rows than the last: what is still missing is rarer.
            documents = parse_objects(completed(sample(missed, _SAMPLE_ROWS + len(self._outlines)), self._braces))
            self._outlines.update(filter(None, map(outline_of, filter(None, documents))))
            self.shapes = [
                ShapeDecoder(shape, self._root, self._mix_numbers, self._braces)
                for shape in learn_shapes(self._outlines, self._mix_numbers)
            ]
            return True

    def back_off(self) -> None:
        """The last lesson helped little."""
        with self._lock:
            self._failed_lessons += 1
            self._lessons_to_skip = 2**self._failed_lessons


def sample(texts: pl.Series, rows: int) -> pl.Series:
    # At random: every nth row could fall in step with a rota of event types.
    return next(slices(texts.sample(min(rows, len(texts)), shuffle=True, seed=0), _SAMPLE_BYTES))


def slices(texts: pl.Series, size: int, most_rows: int | None = None) -> Iterator[pl.Series]:
    """Consecutive parts of about `size` bytes."""
    rows = max(1, len(texts) * size // max(size, int(texts.estimated_size())))
    rows = min(rows, most_rows or rows)
    return (texts.slice(start, rows) for start in range(0, len(texts), rows))
