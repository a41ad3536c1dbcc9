"""Sends each document down the fastest path that is exact for it."""

import threading
from collections.abc import Collection, Generator, Hashable, Iterator, Mapping

import polars as pl

from cx_pipeline.fields.kinds import RARE, ROW, spread
from cx_pipeline.flatten.decoding.guard import Braces
from cx_pipeline.flatten.decoding.learning import Learner, sample, slices
from cx_pipeline.flatten.decoding.narrowing import narrowed
from cx_pipeline.flatten.decoding.repeats import Cut, Repeats, find_cut
from cx_pipeline.flatten.decoding.rows import decode_rows
from cx_pipeline.flatten.decoding.vectorised import ShapeDecoder
from cx_pipeline.flatten.packed import Packed

FEWEST_VECTORISED = 400
"""For fewer rows, the row parser is done before a shape is learnt and compiled."""

_MOST_VECTORISED = 24_000  # larger buffers go back to the system, and cost page faults each time
_CUT_SAMPLE_ROWS = 512
_MOST_LEARNERS = 256
_ROW_PARSER_ROWS = 4096
_ROW_PARSER_BYTES = 3 << 20

_Decoding = Generator[Packed, None, pl.DataFrame]
"""Yields what it decodes, and returns the documents that are left."""


class Decoder:
    """For the documents of one root. It learns as batches arrive, and is thread-safe."""

    def __init__(self, root: str, envelope_paths: Collection[str] = ()) -> None:
        """The fields at `envelope_paths` (lower case) always get columns, and keep 4 and 4.0 apart."""
        self._root = root
        self._envelope_paths = envelope_paths
        self._lock = threading.Lock()
        self._cuts: list[Cut | None] = [None] if envelope_paths else []
        self._learners: dict[Hashable, Learner] = {}

    def decode(self, texts: pl.Series, groups: Mapping[Hashable, pl.Series] | None = None) -> Iterator[Packed]:
        """Frames that hold each text once, with its position in the column `row`.

        `groups` divides the positions among streams of alike documents. A frame keeps the order that they give.
        """
        documents = pl.DataFrame({"text": texts, "varying": texts}).with_row_index(ROW)
        streams = groups or {None: documents[ROW]}
        if len(texts) < FEWEST_VECTORISED:
            yield from self._decode_rows(documents[pl.concat(streams.values())])
            return
        repeats = None
        if cut := self._choose_cut(texts):
            varying, repeating = cut.split(texts).get_columns()
            repeats = Repeats(cut, repeating, self._root)
            documents = documents.with_columns(varying=varying, repeated=repeats.positions)
        missed = []
        for group, rows in streams.items():
            for part in _even_parts(rows):
                missed.append((yield from _decode_stream(documents[part], self._learner(group), repeats)))
        yield from self._decode_rows(pl.concat(missed))

    def decode_in_order(self, texts: pl.Series) -> pl.DataFrame:
        """One frame, row for row."""
        frames = [packed.unpacked() for packed in self.decode(texts)]
        whole = pl.concat(narrowed(frames, f"{RARE}_{self._root}_narrowed", self._envelope_paths), how="diagonal")
        return (whole if whole[ROW].is_sorted() else whole.sort(ROW)).drop(ROW)

    def _decode_rows(self, waiting: pl.DataFrame) -> Iterator[Packed]:
        start = 0
        for texts in slices(waiting["text"], _ROW_PARSER_BYTES, _ROW_PARSER_ROWS):
            frame = decode_rows(texts, self._root, self._envelope_paths)
            yield Packed(frame.hstack([waiting[ROW].slice(start, len(texts))]))
            start += len(texts)

    def _choose_cut(self, texts: pl.Series) -> Cut | None:
        with self._lock:
            if not self._cuts:
                self._cuts.append(find_cut(sample(texts, _CUT_SAMPLE_ROWS)))
            return self._cuts[0]

    def _learner(self, group: Hashable) -> Learner:
        with self._lock:
            key = group if group in self._learners or len(self._learners) < _MOST_LEARNERS else None
            if key not in self._learners:
                braces = cut.braces if (cut := self._cuts[0]) else Braces()
                self._learners[key] = Learner(self._root, mix_numbers=not self._envelope_paths, braces=braces)
            return self._learners[key]


def _even_parts(rows: pl.Series) -> Iterator[pl.Series]:
    parts = -(-len(rows) // _MOST_VECTORISED)
    return (rows[len(rows) * part // parts : len(rows) * (part + 1) // parts] for part in range(parts))


def _decode_stream(waiting: pl.DataFrame, learner: Learner, repeats: Repeats | None) -> _Decoding:
    shapes = learner.shapes
    waiting = yield from _decode_with(shapes, waiting, repeats)
    while (missed := len(waiting)) >= FEWEST_VECTORISED and learner.learn(waiting["varying"], shapes):
        shapes = learner.shapes
        waiting = yield from _decode_with(shapes, waiting, repeats)
        if len(waiting) * 4 > missed * 3:
            learner.back_off()
    return waiting


def _decode_with(shapes: list[ShapeDecoder], waiting: pl.DataFrame, repeats: Repeats | None) -> _Decoding:
    for shape in shapes:
        if len(waiting) * 4 < FEWEST_VECTORISED:
            break
        candidates = waiting["varying"]
        if repeats and (unfit := repeats.unfit_beside(shape.top_keys)):
            candidates = candidates.set(waiting["repeated"].is_in(unfit).fill_null(False), None)
        frame = shape.decode(candidates)
        if frame.height:
            positions = frame.drop_in_place(ROW)
            if len(positions) == len(waiting):
                taken, waiting = waiting, waiting.clear()
            else:
                taken, waiting = (
                    waiting[positions],
                    waiting.filter(spread(positions, positions, len(waiting)).is_null()),
                )
            own = taken[[ROW, "repeated"] if repeats else [ROW]].hstack(frame.get_columns())
            yield Packed(own, {"repeated": repeats.frame} if repeats else {})
    return waiting
