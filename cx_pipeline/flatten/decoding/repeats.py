"""Decodes what repeats only once.

Shippers add the same members to the start or the end of every event: a host, a Kubernetes envelope. Cutting a
document at a comma gives two halves. If each is a non-empty object once its brace is added, and they share no key,
then the document was valid and is their union.
"""

import re
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass

import polars as pl

from cx_pipeline.fields.kinds import RARE
from cx_pipeline.flatten.decoding.guard import Braces
from cx_pipeline.flatten.decoding.rows import frame_of
from cx_pipeline.flatten.decoding.strict_json import parse_objects

_FEWEST_BYTES_SAVED = 48
_MOST_SEEN_ONCE = 0.15  # the share of a sample that is unique estimates the share that will be new
_PARSED_SAMPLES = 32
_MOST_MARKERS = 16
_NO_FIRST_MEMBER = r"^[ \t\r\n]*\{[ \t\r\n]*,"


@dataclass(frozen=True)
class Cut:
    marker: str
    """A comma and the key after it, as the documents spell them."""
    tail_repeats: bool

    @property
    def braces(self) -> Braces:
        """What the varying half lacks. The repeating half lacks the other brace."""
        return Braces(closing="}") if self.tail_repeats else Braces(opening="{")

    def split(self, texts: pl.Series) -> pl.DataFrame:
        """`varying` and `repeating`. A text without the marker is all `varying`, less that brace, or else null."""
        text, comma = pl.col("text"), pl.col("comma")
        head, tail = text.str.head(comma), text.str.slice(comma + 1)
        found = pl.DataFrame({"text": texts}).with_columns(comma=text.str.find(self.marker, literal=True))
        if self.tail_repeats:
            varying, repeating = head, tail
            uncut = pl.when(text.str.ends_with("}")).then(text.str.strip_suffix("}"))
            if (headless := texts.str.contains(_NO_FIRST_MEMBER)).any():
                varying = pl.when(~headless).then(head)
        else:
            varying, repeating = tail, head
            uncut = pl.when(text.str.starts_with("{")).then(text.str.strip_prefix("{"))
        if found["comma"].has_nulls():
            varying, repeating = (
                pl.when(comma.is_null()).then(uncut).otherwise(varying),
                pl.when(comma >= 0).then(repeating),
            )
        return found.select(varying=varying, repeating=repeating)


def completed(texts: pl.Series, braces: Braces) -> pl.Series:
    return braces.opening + texts + braces.closing


class Repeats:
    """The distinct repeating halves of some documents, decoded."""

    def __init__(self, cut: Cut, halves: pl.Series, root: str) -> None:
        distinct, self.positions = distinct_values(halves)
        objects = "{" + distinct if cut.tail_repeats else distinct + "}"
        parsed = [document or {} for document in parse_objects(objects)]
        self.frame = frame_of(parsed, objects, root).rename(
            lambda name: f"{name}_repeated" if name.startswith(RARE) else name
        )
        self._by_keys: dict[tuple[str, ...], list[int]] = {}
        for position, document in enumerate(parsed):
            self._by_keys.setdefault(tuple(document), []).append(position)

    def unfit_beside(self, keys: Set[str]) -> list[int]:
        """The positions of the halves that are no object, or that have one of the keys."""
        unfit = (positions for own, positions in self._by_keys.items() if not own or not keys.isdisjoint(own))
        return [position for positions in unfit for position in positions]


def find_cut(sample: pl.Series) -> Cut | None:
    """The cut that saves the most bytes, if any is worth making."""
    texts: list[str] = sample.drop_nulls().to_list()
    few = sample.drop_nulls().head(_PARSED_SAMPLES)
    markers = Counter(
        match[0]
        for text, parsed in zip(few, parse_objects(few), strict=True)
        for key in [*(parsed or ())][1:]
        if (match := re.search(rf',\s*"{re.escape(key)}"\s*:', text))
    )
    savings = {}
    for marker, _ in markers.most_common(_MOST_MARKERS):
        halves = [text.partition(marker) for text in texts if marker in text]
        for side, tail_repeats in (0, False), (2, True):
            seen = Counter(half[side] for half in halves)
            if Counter(seen.values())[1] <= _MOST_SEEN_ONCE * len(halves):
                savings[Cut(marker, tail_repeats)] = sum(len(half) * (count - 1) for half, count in seen.items())
    valid = sum(parsed is not None for parsed in parse_objects(few))
    for cut in sorted(savings, key=lambda cut: -savings[cut]):
        if savings[cut] < _FEWEST_BYTES_SAVED * len(texts):
            break
        # The marker may first occur in a nested object, which leaves halves that do not parse.
        if (
            sum(parsed is not None for parsed in parse_objects(completed(cut.split(few)["varying"], cut.braces)))
            >= valid
        ):
            return cut
    return None


def distinct_values(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The distinct texts, and each row's position among them; null for a null text."""
    categories = pl.Categories.random()
    coded = texts.cast(pl.Categorical(categories))
    return categories.to_series(), coded.to_physical()
