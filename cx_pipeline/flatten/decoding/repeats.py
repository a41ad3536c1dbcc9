"""Decodes what repeats only once.

Shippers add the same members to the start or the end of every event: a host, a Kubernetes envelope. Cutting a
document at a comma gives two halves. If each is a non-empty object once its brace is added, and they share no key,
then the document was valid and is their union.
"""

import re
from collections import Counter
from dataclasses import dataclass

import polars as pl

from cx_pipeline.flatten.decoding.strict_json import parse_objects

_FEWEST_BYTES_SAVED = 64
_MOST_SEEN_ONCE = 0.25  # the share of a sample that is unique estimates the share that will be new
_FIRST_KEYS = 64
_NO_FIRST_MEMBER = r"^[ \t\r\n]*\{[ \t\r\n]*,"


@dataclass(frozen=True)
class Cut:
    marker: str
    """A comma and the key after it, as the documents spell them."""
    tail_repeats: bool

    def split(self, texts: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The varying half as an object, and the repeating half. Without the marker: the whole text, and null."""
        text, comma = pl.col("text"), pl.col("comma")
        head, tail = text.str.head(comma), text.str.slice(comma + 1)
        varying, repeating = (head + "}", tail) if self.tail_repeats else ("{" + tail, head)
        commas = texts.str.find(self.marker, literal=True)
        if self.tail_repeats and (headless := texts.str.contains(_NO_FIRST_MEMBER)).any():
            commas = commas.set(headless.fill_null(False), None)
        if commas.has_nulls():
            varying, repeating = (
                pl.when(comma.is_null()).then(text).otherwise(varying),
                pl.when(comma >= 0).then(repeating),
            )
        halves = pl.DataFrame({"text": texts, "comma": commas}).select(varying=varying, repeating=repeating)
        return halves["varying"], halves["repeating"]

    def as_objects(self, repeating: pl.Series) -> pl.Series:
        return "{" + repeating if self.tail_repeats else repeating + "}"


def find_cut(sample: pl.Series) -> Cut | None:
    """The cut that saves the most bytes, if any is worth making."""
    pairs = [(text, parsed) for text, parsed in zip(sample, parse_objects(sample), strict=True) if parsed]
    texts = [text for text, _ in pairs]
    uses = Counter(key for _, parsed in pairs for key in parsed)
    savings = {}
    for key, count in uses.most_common(_FIRST_KEYS):
        spelled = count * 2 > len(texts) and _marker(key, texts)
        if spelled:
            halves = [text.partition(spelled) for text in texts if spelled in text]
            for side, tail_repeats in (0, False), (2, True):
                seen = Counter(half[side] for half in halves)
                if sum(count == 1 for count in seen.values()) <= _MOST_SEEN_ONCE * len(halves):
                    savings[Cut(spelled, tail_repeats)] = sum(len(half) * (count - 1) for half, count in seen.items())
    for cut in sorted(savings, key=lambda cut: -savings[cut]):
        # The first such key may be a nested one, which leaves halves that do not parse.
        if savings[cut] >= _FEWEST_BYTES_SAVED * len(texts) and all(parse_objects(cut.split(pl.Series(texts))[0])):
            return cut
    return None


def _marker(key: str, texts: list[str]) -> str | None:
    pattern = re.compile(rf',\s*"{re.escape(key)}"\s*:')
    return next((match[0] for text in texts[:4] if (match := pattern.search(text))), None)


def distinct_values(texts: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The distinct texts, and each row's position among them; null for a null text."""
    distinct = texts.drop_nulls().unique(maintain_order=True)
    return distinct, texts.cast(pl.Enum(distinct)).to_physical().cast(pl.UInt32)
